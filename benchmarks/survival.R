# Doubly robust risks with standard errors, at the twelve times of our curves.
suppressMessages({library(survival); library(riskRegression)})
trial <- transform(read.csv(commandArgs(TRUE)[1]), arm = factor(arm))
once <- function() {
  ate(event = coxph(Surv(time, outcome) ~ arm * (x0 + x1 + x2 + x3 + x4 + x5), trial, x = TRUE),
      censor = coxph(Surv(time, outcome == 0) ~ arm * (x0 + x1 + x2 + x3 + x4 + x5), trial, x = TRUE),
      treatment = glm(arm ~ 1, binomial, trial),
      data = trial, times = seq(2, 24, 2), cause = 1, estimator = "AIPTW", se = TRUE, verbose = FALSE)
}
if (nrow(trial) < 2000) invisible(once())
cat(sum(system.time(once())[1:2]), "\n")
