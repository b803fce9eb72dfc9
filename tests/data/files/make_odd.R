# Writes synthetic R files with awkward columns, in base R. Run from this folder: Rscript make_odd.R
integer64 <- function(low, high) {
  bytes <- writeBin(as.integer(rbind(low, high)), raw(), endian = "little")
  structure(readBin(bytes, "double", length(low), endian = "little"), class = "integer64")
}
trial <- structure(
  list(
    study = rep("A", 6), arm = rep(c("placebo", "active"), 3),
    outcome = as.character(c(1L, NA, 3L, 100000L, 5L, 6L)),
    id = integer64(0:5, 2^28), age = integer64(c(41, 52, 0, -3, 35, 47), c(0, 0, NA, -1, 0, 0)),
    sex = structure(
      c("M", "F", "F", "M", "M", "F"),
      labels = c(Male = "M", Female = "F"), class = c("haven_labelled", "vctrs_vctr", "character")
    ),
    smoker = addNA(factor(rep(c("y", "n", NA), 2))),
    town = iconv(rep(c("Z\u00fcrich", "Bern"), 3), "UTF-8", "latin1"), rank = 6:1,
    matrix = matrix(1:12, 6), list = as.list(1:6), seen = as.POSIXlt("2020-01-01", tz = "UTC")
  ),
  class = "data.frame", row.names = c(NA, -6L)
)
doses <- data.frame(arm = c("placebo", "active"), mg = c(0, 50))
twice <- function(x) 2 * x
save(trial, doses, twice, file = "odd.RData")
saveRDS(structure(list(age = 1:2e9), class = "data.frame", row.names = c(NA, -2000000000L)), "vast.rds")
