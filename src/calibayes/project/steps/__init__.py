"""The code of the pipeline's stages. Each stage has its own module, which is hashed separately."""
