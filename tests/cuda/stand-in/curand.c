/* A stand-in for cuRAND: handles are constants, and computations do nothing. */

#define CREATES(name) \
  int name(void **handle) { return *handle = (void *)0x1000, 0; }
CREATES(curandCreateGenerator)

#define DOES_NOTHING(name) \
  int name(void) { return 0; }
DOES_NOTHING(curandDestroyGenerator)
DOES_NOTHING(curandGenerateNormal)
DOES_NOTHING(curandGenerateNormalDouble)
DOES_NOTHING(curandGenerateUniform)
DOES_NOTHING(curandGenerateUniformDouble)
DOES_NOTHING(curandSetPseudoRandomGeneratorSeed)
DOES_NOTHING(curandSetStream)
