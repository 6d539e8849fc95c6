"""The ops of `shaped.fft`."""
