"""From files to rows of numbers.

``sources`` picks the reader of a format: ``csv``, ``parquet``, ``npz``, ``hdf5`` or ``minari``. All
end in a ``Table``, files of arrays by way of ``layouts``. ``roles`` says which column is what,
``clocks`` puts the rows in order, and ``recordings`` joins the two.
"""
