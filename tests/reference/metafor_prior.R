# Writes metafor_prior.json: pooling over a prior on tau, and Mantel-Haenszel ratios. All synthetic.
# metafor gives the fit and restricted likelihood at each tau; integrate() averages over the prior.
suppressMessages(library(metafor))
set.seed(11)

with_prior <- function(k, tau, scale) {
  v <- runif(k, 0.005, 0.04)
  theta <- rnorm(k, 0.3, sqrt(v + tau^2))
  fits <- new.env()
  at <- function(t) {
    key <- sprintf("%a", t)
    if (is.null(fits[[key]])) {
      fit <- rma(theta, v, tau2 = t^2)
      fits[[key]] <- c(exp(logLik(fit, REML = TRUE)) * dt(t / scale, 3), fit$b, fit$se)
    }
    fits[[key]]
  }
  total <- function(f) {
    integrand <- Vectorize(function(t) { a <- at(t); a[1] * f(a[2], a[3], t) })
    integrate(integrand, 0, 2, rel.tol = 1e-9)$value + integrate(integrand, 2, 200, rel.tol = 1e-9)$value
  }
  mass <- total(function(m, s, t) 1)
  average <- function(f) total(f) / mass
  limits <- function(new) sapply(c(0.025, 0.975), function(p) {
    below <- function(x) average(function(m, s, t) pnorm(x, m, sqrt(s^2 + new * t^2))) - p
    uniroot(below, c(-5, 5), tol = 1e-8)$root
  })
  list(theta = theta, v = v, scale = scale, estimate = average(function(m, s, t) m),
       interval = limits(0), prediction = limits(1))
}

n1 <- c(120, 90, 300, 60, 150, 200, 80, 45)
n0 <- c(40, 90, 100, 60, 150, 100, 80, 45)
e1 <- c(3, 0, 9, 0, 7, 21, 2, 1)
e0 <- c(0, 2, 1, 0, 3, 6, 0, 1)
mh <- lapply(c(ratio = "RR", odds_ratio = "OR", difference = "RD"), function(measure) {
  fit <- rma.mh(ai = e1, n1i = n1, ci = e0, n2i = n0, measure = measure, drop00 = FALSE)
  list(estimate = as.numeric(fit$b), se = fit$se)
})

jsonlite::write_json(
  list(prior = list(with_prior(2, 0, 0.25), with_prior(2, 0.8, 0.25), with_prior(3, 0.3, 0.3),
                    with_prior(8, 0.1, 0.25), with_prior(25, 0.6, 0.1)),
       tables = list(n1 = n1, n0 = n0, e1 = e1, e0 = e0), mantel_haenszel = mh),
  "metafor_prior.json", digits = 12, auto_unbox = TRUE)
