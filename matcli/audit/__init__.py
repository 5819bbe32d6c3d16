"""Finding what is wrong with a data set of photos: copies, leaks, wrong labels, outliers and blank frames."""
