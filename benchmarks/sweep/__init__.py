"""Every route's accuracy and time, over problem sizes and budgets. It redraws the docs."""
