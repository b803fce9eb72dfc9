"""From the trials' summaries to pooled effects, sensitivity analyses and doubts."""
