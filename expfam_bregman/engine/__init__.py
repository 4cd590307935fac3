"""Row blocks, the fused passes over them and the iteration driver. It knows no family."""
