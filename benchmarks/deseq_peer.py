"""PyDESeq2 on `rnaseq`, in its own environment: `python deseq_peer.py FOLDER N OUT WORK`."""

import os
import sys
import time

import numpy as np
import pandas as pd
from pydeseq2.dds import DeseqDataSet
from pydeseq2.default_inference import DefaultInference
from pydeseq2.ds import DeseqStats


def analyse(counts: pd.DataFrame, samples: pd.DataFrame, listed: bool) -> pd.DataFrame:
    """Coefficients, and their tests or a whole list. Refitting outliers, which we lack, is off."""
    options = {"inference": DefaultInference(n_cpus=len(os.sched_getaffinity(0))), "quiet": True}
    data = DeseqDataSet(
        counts=counts, metadata=samples, design="~ sex + time", refit_cooks=False, **options
    )
    data.deseq2()
    test = DeseqStats(data, ["sex", "Male", "Female"], **options)
    coef = data.varm["LFC"]["sex[T.Male]"]
    if not listed:
        test.run_wald_test()
        return coef.to_frame("coef")
    test.summary()
    return test.results_df[["stat", "padj"]].assign(coef=coef)


if __name__ == "__main__":
    folder, genes, target = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    listed = sys.argv[4] == "list"
    counts = pd.read_csv(f"{folder}/rnaseq_counts.csv", index_col=0, nrows=genes).T
    samples = pd.read_csv(f"{folder}/rnaseq_samples.csv", index_col=0)
    analyse(counts.iloc[:, :300], samples, listed)  # starts its workers
    start = time.perf_counter()
    found = analyse(counts, samples, listed)
    np.savez(target, seconds=time.perf_counter() - start, **found.to_dict("series"))
