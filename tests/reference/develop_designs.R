# Rates, ordered levels and clusters in one synthetic trial. Run in this folder.
library(MASS)
library(sandwich)
set.seed(1)
n <- 1200
d <- data.frame(x = round(rnorm(n), 2), years = round(runif(n, 0.2, 1.8), 2))
d$village <- sample(80, n, TRUE, exp(rnorm(80, 0, 0.4)))
d$t <- d$village %% 2
eta <- 0.4 * d$x - 0.5 * d$t
d$count <- rnbinom(n, mu = d$years * exp(1 + eta), size = 1.5)
d$level <- findInterval(eta + rlogis(n), c(-1.5, -0.3, 0.8, 2)) + 1
shared <- rnorm(80, 0, 0.5)[d$village]
d$score <- round(eta + shared + rnorm(n), 2)
d$event <- rbinom(n, 1, plogis(eta + shared))
d$x <- d$x - mean(d$x)

with_se <- function(fit, v) list(estimate = as.list(coef(fit)), se = as.list(sqrt(diag(v))))
rates <- glm(count ~ t * x + offset(log(years)), quasipoisson, d)
levels <- polr(factor(level) ~ t + x, d, Hess = TRUE, control = list(reltol = 1e-14))
linear <- lm(score ~ t * x, d)
logistic <- glm(event ~ t * x, binomial, d)
jsonlite::write_json(list(
  rows = d,
  count = with_se(rates, vcovHC(rates, "HC2")),
  level = c(with_se(levels, vcov(levels)), list(chances = unname(fitted(levels)[1:5, ]))),
  score = with_se(linear, vcovCL(linear, ~village, "HC2")),
  event = with_se(logistic, vcovCL(logistic, ~village, "HC2"))
), "develop_designs.json", dataframe = "columns", auto_unbox = TRUE, digits = 8)
