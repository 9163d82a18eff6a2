"""The hook in httpx and httpx2, through which every model request passes."""
