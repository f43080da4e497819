"""The program and the libraries of a wheel. Scripts import `caffe`."""
