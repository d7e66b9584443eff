"""The thesis's gradient in one fused loop, for games so small that the policy fits a table."""
