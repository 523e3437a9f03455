"""The network: tokens, positions, spans and added vectors go in, and hidden states come out.

An array's name ends in its shape, one letter per axis:

    B  rows in a batch        D  model width         H  query heads
    T  tokens in a row        F  MLP width           G  key-value heads
    S  tokens attended to     V  vocabulary          K  size of a head
    L  layers                 R  LoRA's rank
    N  any flat list          I  a matrix's inputs   O  its outputs

Under bfloat16 only the products are narrow, as under PyTorch's autocast. The residual stream, the
norms, the softmax and the delta rule stay in float32.
"""
