"""Matrix factorization back ends: SVD, PCA, NMF and VQ. They are independent of images and codecs."""
