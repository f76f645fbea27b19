"""The stack codec: PCA along one selected axis, patches along the other axes, and corrections. See docs/exact.md."""
