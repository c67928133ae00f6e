/* A stand-in for both cuBLAS and cuRAND: handles are constants, and computations do nothing. */

#define CREATES(name) \
  int name(void **handle) { return *handle = (void *)0x1000, 0; }
CREATES(cublasCreate_v2)
CREATES(curandCreateGenerator)

#define DOES_NOTHING(name) \
  int name(void) { return 0; }
DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasDgemmStridedBatched)
DOES_NOTHING(cublasGemmStridedBatchedEx)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSgemmStridedBatched)
DOES_NOTHING(curandDestroyGenerator)
DOES_NOTHING(curandGenerateNormal)
DOES_NOTHING(curandGenerateNormalDouble)
DOES_NOTHING(curandGenerateUniform)
DOES_NOTHING(curandGenerateUniformDouble)
DOES_NOTHING(curandSetPseudoRandomGeneratorSeed)
DOES_NOTHING(curandSetStream)
