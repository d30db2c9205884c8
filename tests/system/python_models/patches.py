def fuse(model):
    model.fuse_qkv_projections()
