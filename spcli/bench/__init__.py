"""`spcli bench`: cases, the engines that run them side by side, and the report."""
