"""One definition per primitive: its shape rule, its kernel and its derivative."""
