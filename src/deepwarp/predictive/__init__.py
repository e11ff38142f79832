"""What a fit leaves behind, and the answers that it gives."""
