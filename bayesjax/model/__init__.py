"""A family, a prior and rows as one log density over named blocks; its mode; its whitening."""
