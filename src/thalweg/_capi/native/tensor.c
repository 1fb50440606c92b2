// Tensors and their strings. Tensors share counted memory, whose deallocator runs exactly once.
#include "tensorflow/c/private.h"

enum { ALIGNMENT = 64, MAX_RANK = 254 };

size_t TF_DataTypeSize(TF_DataType dt) {
  switch (dt) {
    case TF_STRING: case TF_RESOURCE: case TF_VARIANT: return 0;
    case TF_COMPLEX128: return 16;
    case TF_DOUBLE: case TF_COMPLEX64: case TF_INT64: case TF_UINT64: return 8;
    case TF_FLOAT: case TF_INT32: case TF_QINT32: case TF_UINT32: return 4;
    case TF_INT16: case TF_UINT16: case TF_QINT16: case TF_QUINT16: case TF_BFLOAT16: case TF_HALF:
      return 2;
    default: return dt >= TF_FLOAT && dt <= TF_FLOAT4_E2M1FN;
  }
}

// The bytes that a shape takes, or SIZE_MAX if it is no shape.
static size_t bytes_of(size_t element, const int64_t* dims, int rank) {
  if (rank < 0 || rank > MAX_RANK || (rank && !dims)) return SIZE_MAX;
  for (int at = 0; at < rank; at++) {
    if (dims[at] < 0 || __builtin_mul_overflow(element, dims[at], &element)) return SIZE_MAX;
  }
  return element;
}

static size_t needed(TF_DataType dtype, const int64_t* dims, int rank) {
  return bytes_of(dtype == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(dtype), dims, rank);
}

static void release(Memory* memory) {
  if (__atomic_sub_fetch(&memory->references, 1, __ATOMIC_ACQ_REL)) return;
  if (memory->deallocator) memory->deallocator(memory->data, memory->size, memory->arg);
  free(memory);
}

static bool reshape(TF_Tensor* tensor, const int64_t* dims, int rank) {
  int64_t* copy = malloc((rank + 1) * sizeof *dims);
  if (!copy) return false;
  if (rank) memcpy(copy, dims, rank * sizeof *dims);
  free(tensor->dims);
  tensor->dims = copy;
  tensor->rank = rank;
  return true;
}

static TF_Tensor* view(TF_DataType dtype, const int64_t* dims, int rank, Memory* memory) {
  size_t size = needed(dtype, dims, rank);
  TF_Tensor* tensor = size != SIZE_MAX && size <= memory->size ? calloc(1, sizeof *tensor) : NULL;
  if (!tensor || !reshape(tensor, dims, rank)) {
    free(tensor);
    return NULL;
  }
  __atomic_add_fetch(&memory->references, 1, __ATOMIC_RELAXED);
  tensor->dtype = dtype;
  tensor->memory = memory;
  return tensor;
}

TF_Tensor* thalweg_wrap(TF_DataType dtype, const int64_t* dims, int rank, void* data, size_t size,
                        Deallocator deallocator, void* arg) {
  Memory* memory = malloc(sizeof *memory);
  if (!memory) {
    if (deallocator) deallocator(data, size, arg);
    return NULL;
  }
  *memory = (Memory){data, size, deallocator, arg, .references = 1};
  TF_Tensor* tensor = view(dtype, dims, rank, memory);
  release(memory);
  return tensor;
}

TF_Tensor* thalweg_share(const TF_Tensor* tensor) {
  return view(tensor->dtype, tensor->dims, tensor->rank, tensor->memory);
}

static void free_data(void* data, size_t size, void* arg) { free(data); }

static void free_strings(void* data, size_t size, void* arg) {
  for (size_t at = 0; at < size / sizeof(TF_TString); at++) TF_TString_Dealloc((TF_TString*)data + at);
  free(data);
}

void thalweg_own_strings(TF_Tensor* tensor) { tensor->memory->deallocator = free_strings; }

TF_Tensor* TF_AllocateTensor(TF_DataType dtype, const int64_t* dims, int num_dims, size_t len) {
  void* data;
  if (posix_memalign(&data, ALIGNMENT, len ? len : 1)) return NULL;
  if (dtype == TF_STRING) memset(data, 0, len);
  TF_Tensor* tensor = thalweg_wrap(dtype, dims, num_dims, data, len, free_data, NULL);
  if (tensor) tensor->memory->is_own = true;
  return tensor;
}

TF_Tensor* TF_NewTensor(TF_DataType dtype, const int64_t* dims, int num_dims, void* data, size_t len,
                        Deallocator deallocator, void* deallocator_arg) {
  bool is_in_place = (uintptr_t)data % ALIGNMENT == 0 || !TF_DataTypeSize(dtype);
  if (data && is_in_place) {
    return thalweg_wrap(dtype, dims, num_dims, data, len, deallocator, deallocator_arg);
  }
  TF_Tensor* tensor = data || !len ? TF_AllocateTensor(dtype, dims, num_dims, len) : NULL;
  if (tensor && len) memcpy(tensor->memory->data, data, len);
  if (deallocator) deallocator(data, len, deallocator_arg);
  return tensor;
}

void TF_DeleteTensor(TF_Tensor* tensor) {
  if (!tensor) return;
  release(tensor->memory);
  free(tensor->dims);
  free(tensor);
}

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) {
  return tensor && tensor->memory->is_own && tensor->memory->references == 1 ? tensor : NULL;
}

void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int num_dims) {
  if (tensor && needed(tensor->dtype, dims, num_dims) <= tensor->memory->size) {
    reshape(tensor, dims, num_dims);
  }
}

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type, TF_Tensor* to,
                          const int64_t* new_dims, int num_new_dims, TF_Status* status) {
  bool fits = from && to && TF_DataTypeSize(type) && TF_DataTypeSize(from->dtype) &&
              needed(type, new_dims, num_new_dims) == needed(from->dtype, from->dims, from->rank);
  TF_Tensor* made = fits ? view(type, new_dims, num_new_dims, from->memory) : NULL;
  TF_SetStatus(status, made ? TF_OK : TF_INVALID_ARGUMENT,
               "TF_TensorBitcastFrom needs two tensors, and a type and shape of just as many bytes.");
  if (!made) return;
  TF_Tensor old = *to;
  *to = *made;
  *made = old;
  TF_DeleteTensor(made);
}

size_t TF_TensorDefaultAlignment(void) { return ALIGNMENT; }
TF_DataType TF_TensorType(const TF_Tensor* tensor) { return tensor ? tensor->dtype : 0; }
int TF_NumDims(const TF_Tensor* tensor) { return tensor ? tensor->rank : -1; }
size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor ? tensor->memory->size : 0; }
void* TF_TensorData(const TF_Tensor* tensor) { return tensor ? tensor->memory->data : NULL; }

int64_t TF_Dim(const TF_Tensor* tensor, int dim_index) {
  return dim_index >= 0 && dim_index < TF_NumDims(tensor) ? tensor->dims[dim_index] : -1;
}

int64_t TF_TensorElementCount(const TF_Tensor* tensor) {
  return tensor ? (int64_t)bytes_of(1, tensor->dims, tensor->rank) : 0;
}

bool TF_TensorIsAligned(const TF_Tensor* tensor) {
  return (uintptr_t)TF_TensorData(tensor) % ALIGNMENT == 0;
}

void TF_StringInit(TF_TString* t) {
  if (t) TF_TString_Init(t);
}

void TF_StringCopy(TF_TString* dst, const char* src, size_t size) {
  if (dst) TF_TString_Copy(dst, src, src ? size : 0);
}

void TF_StringAssignView(TF_TString* dst, const char* src, size_t size) {
  if (dst) TF_TString_AssignView(dst, src, src ? size : 0);
}

void TF_StringDealloc(TF_TString* tstr) {
  if (tstr) TF_TString_Dealloc(tstr);
}

const char* TF_StringGetDataPointer(const TF_TString* tstr) {
  return tstr ? TF_TString_GetDataPointer(tstr) : NULL;
}

TF_TString_Type TF_StringGetType(const TF_TString* str) { return str ? TF_TString_GetType(str) : 0; }
size_t TF_StringGetSize(const TF_TString* str) { return str ? TF_TString_GetSize(str) : 0; }
size_t TF_StringGetCapacity(const TF_TString* str) { return str ? TF_TString_GetCapacity(str) : 0; }
