"""Image quality metrics: MSE, PSNR, SSIM and SSIMULACRA 2."""
