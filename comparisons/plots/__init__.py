"""Plots. They take ``ax=``, return it, and neither show nor save."""
