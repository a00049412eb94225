"""What a finished mission leaves behind: NetCDF, GeoTIFF, a bag, and the HTML report."""
