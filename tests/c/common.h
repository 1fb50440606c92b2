// What the C programs of the tests share. They compile against TensorFlow's headers or Thalweg's.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <vector>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api.h"
#include "tensorflow/c/eager/c_api_experimental.h"

static thread_local TF_Status* status = TF_NewStatus();

static void check_at(int line) {
  if (TF_GetCode(status) == TF_OK) return;
  printf("line %d: %s\n", line, TF_Message(status));
  exit(1);
}
#define CHECK() check_at(__LINE__)

static void show_code(const char* what) {
  printf("%s: code %d\n", what, TF_GetCode(status));
  TF_SetStatus(status, TF_OK, "");
}

template <typename T>
static TF_Tensor* tensor_of(TF_DataType type, std::vector<int64_t> dims, std::vector<T> values) {
  TF_Tensor* made = TF_AllocateTensor(type, dims.data(), dims.size(), values.size() * sizeof(T));
  memcpy(TF_TensorData(made), values.data(), values.size() * sizeof(T));
  return made;
}

static TF_Tensor* floats(std::vector<int64_t> dims, std::vector<float> values) {
  return tensor_of(TF_FLOAT, dims, values);
}

static TF_Tensor* ints(std::vector<int64_t> dims, std::vector<int> values) {
  return tensor_of(TF_INT32, dims, values);
}

// Prints a tensor, and deletes it.
static void show(const char* what, TF_Tensor* tensor) {
  printf("%s: type %d [", what, TF_TensorType(tensor));
  for (int at = 0; at < TF_NumDims(tensor); at++) printf(" %d", (int)TF_Dim(tensor, at));
  printf(" ]");
  void* data = TF_TensorData(tensor);
  for (int at = 0; at < TF_TensorElementCount(tensor); at++) {
    if (TF_TensorType(tensor) == TF_FLOAT) printf(" %.4f", ((float*)data)[at]);
    if (TF_TensorType(tensor) == TF_INT32) printf(" %d", ((int*)data)[at]);
    if (TF_TensorType(tensor) == TF_BOOL) printf(" %d", ((char*)data)[at]);
    if (TF_TensorType(tensor) == TF_STRING) {
      TF_TString* text = (TF_TString*)data + at;
      printf(" '%.*s'", (int)TF_TString_GetSize(text), TF_TString_GetDataPointer(text));
    }
  }
  printf("\n");
  TF_DeleteTensor(tensor);
}

static void show(const char* what, TFE_TensorHandle* handle) {
  TF_Tensor* tensor = TFE_TensorHandleResolve(handle, status);
  CHECK();
  show(what, tensor);
}

static TF_OperationDescription* begin(TF_Graph* graph, const char* op, const char* name,
                                      std::vector<TF_Output> inputs = {}) {
  TF_OperationDescription* description = TF_NewOperation(graph, op, name);
  for (TF_Output input : inputs) TF_AddInput(description, input);
  return description;
}

static TF_Output finish(TF_OperationDescription* description) {
  TF_Output made = {TF_FinishOperation(description, status), 0};
  CHECK();
  return made;
}

static TF_Output node(TF_Graph* graph, const char* op, const char* name,
                      std::vector<TF_Output> inputs) {
  return finish(begin(graph, op, name, inputs));
}

static TF_Output placeholder(TF_Graph* graph, const char* name, TF_DataType type = TF_FLOAT) {
  TF_OperationDescription* description = begin(graph, "Placeholder", name);
  TF_SetAttrType(description, "dtype", type);
  return finish(description);
}

static TF_Output constant(TF_Graph* graph, const char* name, TF_Tensor* value) {
  TF_OperationDescription* description = begin(graph, "Const", name);
  TF_SetAttrTensor(description, "value", value, status);
  TF_SetAttrType(description, "dtype", TF_TensorType(value));
  TF_DeleteTensor(value);
  return finish(description);
}

static TF_Session* session_on(TF_Graph* graph) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(graph, options, status);
  CHECK();
  TF_DeleteSessionOptions(options);
  return session;
}

// Deletes the values. A failure is left in the status.
static TF_Tensor* run(TF_Session* session, TF_Output fetch, std::vector<TF_Output> feeds = {},
                      std::vector<TF_Tensor*> values = {}) {
  TF_Tensor* result = NULL;
  TF_SessionRun(session, NULL, feeds.data(), values.data(), feeds.size(), &fetch, &result, 1, NULL,
                0, NULL, status);
  for (TF_Tensor* value : values) TF_DeleteTensor(value);
  return result;
}

static TFE_Context* new_context() {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* context = TFE_NewContext(options, status);
  CHECK();
  TFE_DeleteContextOptions(options);
  return context;
}

// Deletes the tensor.
static TFE_TensorHandle* handle_of(TF_Tensor* tensor) {
  TFE_TensorHandle* handle = TFE_NewTensorHandle(tensor, status);
  CHECK();
  TF_DeleteTensor(tensor);
  return handle;
}

static TFE_Op* begin(TFE_Context* context, const char* name, std::vector<TFE_TensorHandle*> inputs) {
  TFE_Op* op = TFE_NewOp(context, name, status);
  CHECK();
  for (TFE_TensorHandle* input : inputs) TFE_OpAddInput(op, input, status);
  return op;
}

// A failure is left in the status.
static TFE_TensorHandle* execute(TFE_Op* op) {
  TFE_TensorHandle* result = NULL;
  int count = 1;
  TFE_Execute(op, &result, &count, status);
  TFE_DeleteOp(op);
  return result;
}
