"""3x3 convolutions with fewer multiplications: F(2x2, 3x3) needs 4 for each 9, and F(4x4, 3x3) needs 2.25."""
