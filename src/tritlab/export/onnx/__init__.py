"""A graph's operations as the nodes of standard ONNX or of QONNX. `tritlab.export.onnx_file` makes a file of them."""
