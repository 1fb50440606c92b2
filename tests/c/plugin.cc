// A PluggableDevice for tests. Its pointers cannot be followed, and its one queue of work runs
// only when the host waits, so a host that takes a shortcut crashes or reads stale bytes.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "tensorflow/c/experimental/grappler/grappler.h"
#include "tensorflow/c/experimental/pluggable_profiler/pluggable_profiler.h"
#include "tensorflow/c/experimental/stream_executor/stream_executor.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/kernels_experimental.h"
#include "tensorflow/c/ops.h"

// TensorFlow 2.21's wheel declares these, but does not export them.
#pragma weak TF_AssignVariable
#pragma weak TF_GetInputTensorFromVariable

using Device = const SP_Device*;
using Memory = SP_DeviceMemoryBase;
using Context = TF_OpKernelContext*;
struct SP_Stream_st {};
struct SP_Event_st {};
struct SP_Timer_st { uint64_t nanoseconds; };

static std::recursive_mutex& lock = *new std::recursive_mutex;
static auto& queue = *new std::deque<std::function<void()>>;
static auto& counts = *new std::map<std::string, int>;
static auto& blocks = *new std::map<void*, size_t>;
static const bool is_pooled = getenv("SIM_POOL");
#define LOCKED std::lock_guard<std::recursive_mutex> guard(lock)

extern "C" int sim_count(const char* name) { LOCKED; return counts[name]; }
static void count(const char* name, int change = 1) { LOCKED; counts[name] += change; }
static void later(std::function<void()> work) { LOCKED; queue.push_back(work); }
static void* flipped(const void* pointer) { return (void*)((uintptr_t)pointer ^ (1ull << 62)); }

static void drain() {
  LOCKED;
  while (!queue.empty()) {
    auto work = queue.front();
    queue.pop_front();
    work();
  }
}

static float* real(const void* opaque) {
  LOCKED;
  if (!is_pooled && !blocks.count((void*)opaque)) count("stray pointers");
  return (float*)flipped(opaque);
}

static void copy_later(void* to, const void* from, size_t size) {
  later([=] { memcpy(to, from, size); });
}

static void fill_executor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  SP_StreamExecutor* x = params->stream_executor;
  x->struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;
  x->allocate = [](Device, uint64_t size, int64_t, Memory* memory) {
    LOCKED;
    *memory = {SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, NULL, flipped(aligned_alloc(256, size / 256 * 256 + 256)), size};
    blocks[memory->opaque] = size;
    count("blocks");
  };
  x->deallocate = [](Device, Memory* memory) {
    LOCKED;
    void* opaque = memory->opaque;
    if (!blocks.erase(opaque)) return;
    count("blocks", -1);
    later([=] { free(flipped(opaque)); });
  };
  x->host_memory_allocate = [](Device, uint64_t size) { return aligned_alloc(256, size / 256 * 256 + 256); };
  x->host_memory_deallocate = [](Device, void* memory) { free(memory); };
  x->get_allocator_stats = [](Device, SP_AllocatorStats*) -> TF_Bool { return 0; };
  x->device_memory_usage = [](Device, int64_t* free, int64_t* total) -> TF_Bool {
    *free = *total = 1 << 30;
    return 1;
  };
  x->create_stream = [](Device, SP_Stream* made, TF_Status*) { *made = new SP_Stream_st; };
  x->destroy_stream = [](Device, SP_Stream stream) { delete stream; };
  x->create_stream_dependency = [](Device, SP_Stream, SP_Stream, TF_Status*) {};
  x->get_stream_status = [](Device, SP_Stream, TF_Status*) {};
  x->create_event = [](Device, SP_Event* made, TF_Status*) { *made = new SP_Event_st; count("events"); };
  x->destroy_event = [](Device, SP_Event event) { delete event; count("events", -1); };
  x->get_event_status = [](Device, SP_Event) { drain(); return SE_EVENT_COMPLETE; };
  x->record_event = [](Device, SP_Stream, SP_Event, TF_Status*) {};
  x->wait_for_event = [](Device, SP_Stream, SP_Event, TF_Status*) {};
  x->create_timer = [](Device, SP_Timer* made, TF_Status*) { *made = new SP_Timer_st{0}; };
  x->destroy_timer = [](Device, SP_Timer timer) { delete timer; };
  x->start_timer = [](Device, SP_Stream, SP_Timer, TF_Status*) {};
  x->stop_timer = [](Device, SP_Stream, SP_Timer timer, TF_Status*) { later([=] { timer->nanoseconds = 7000; }); };
  x->memcpy_dtoh = [](Device, SP_Stream, void* to, const Memory* from, uint64_t size, TF_Status*) {
    copy_later(to, real(from->opaque), size);
    count("downloads");
  };
  x->memcpy_htod = [](Device, SP_Stream, Memory* to, const void* from, uint64_t size, TF_Status*) {
    copy_later(real(to->opaque), from, size);
  };
  x->memcpy_dtod = [](Device, SP_Stream, Memory* to, const Memory* from, uint64_t size, TF_Status*) {
    copy_later(real(to->opaque), real(from->opaque), size);
  };
  x->sync_memcpy_dtoh = [](Device, void* to, const Memory* from, uint64_t size, TF_Status*) {
    copy_later(to, real(from->opaque), size);
    drain();
  };
  x->sync_memcpy_htod = [](Device, Memory* to, const void* from, uint64_t size, TF_Status*) {
    copy_later(real(to->opaque), from, size);
    drain();
  };
  x->sync_memcpy_dtod = [](Device, Memory* to, const Memory* from, uint64_t size, TF_Status*) {
    copy_later(real(to->opaque), real(from->opaque), size);
    drain();
  };
  x->block_host_for_event = [](Device, SP_Event, TF_Status*) { drain(); };
  x->synchronize_all_activity = [](Device, TF_Status*) { drain(); };
  x->mem_zero = [](Device, SP_Stream, Memory*, uint64_t, TF_Status*) { abort(); };
  x->memset = [](Device, SP_Stream, Memory*, uint8_t, uint64_t, TF_Status*) { abort(); };
  x->memset32 = [](Device, SP_Stream, Memory*, uint32_t, uint64_t, TF_Status*) { abort(); };
  x->host_callback = [](Device, SP_Stream, SE_StatusCallbackFn call, void* argument) -> TF_Bool {
    drain();
    TF_Status* status = TF_NewStatus();
    call(argument, status);
    TF_DeleteStatus(status);
    return 1;
  };
  if (getenv("SIM_OLD")) {
    // An older struct ends here, so what follows is rubbish.
    x->struct_size = TF_OFFSET_OF_END(SP_StreamExecutor, block_host_for_event);
    memset(&x->block_host_until_done, 0x55, sizeof(void*));
  }
  if (getenv("SIM_BROKEN")) x->memcpy_dtoh = NULL;
}

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  *params->platform = {SP_PLATFORM_STRUCT_SIZE, NULL, "SIMULATED", "SIM", 0, is_pooled, 1};
  SP_PlatformFns* x = params->platform_fns;
  x->struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  x->get_device_count = [](const SP_Platform*, int* count, TF_Status*) { *count = 2; };
  x->create_device = [](const SP_Platform*, SE_CreateDeviceParams* params, TF_Status*) {
    *params->device = {SP_DEVICE_STRUCT_SIZE, NULL, params->ordinal, NULL, "A simulated card"};
    if (!sim_count("TF_InitKernel")) abort();
  };
  x->destroy_device = [](const SP_Platform*, SP_Device*) {};
  x->create_device_fns = [](const SP_Platform*, SE_CreateDeviceFnsParams* params, TF_Status*) {
    params->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
  };
  x->destroy_device_fns = [](const SP_Platform*, SP_DeviceFns*) {};
  x->create_stream_executor = fill_executor;
  x->destroy_stream_executor = [](const SP_Platform*, SP_StreamExecutor*) {};
  x->create_timer_fns = [](const SP_Platform*, SP_TimerFns* timers, TF_Status*) {
    *timers = {SP_TIMER_FNS_STRUCT_SIZE, NULL, [](SP_Timer timer) { return timer->nanoseconds; }};
  };
  x->destroy_timer_fns = [](const SP_Platform*, SP_TimerFns*) {};
  params->destroy_platform = [](SP_Platform*) {};
  params->destroy_platform_fns = [](SP_PlatformFns*) {};
}

// One run of a kernel.
struct Call {
  Context context;
  TF_Status* status = TF_NewStatus();
  std::vector<TF_Tensor*> tensors;

  Call(Context given, const char* op) : context(given) { count(op); }
  ~Call() {
    if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(context, status);
    for (TF_Tensor* tensor : tensors) TF_DeleteTensor(tensor);
    TF_DeleteStatus(status);
  }
  TF_Tensor* input(int at) {
    tensors.push_back(NULL);
    TF_GetInput(context, at, &tensors.back(), status);
    return tensors.back();
  }
  void* output(std::vector<int64_t> dims) {
    size_t size = sizeof(float);
    for (int64_t dim : dims) size *= dim;
    tensors.push_back(TF_AllocateOutput(context, 0, TF_FLOAT, dims.data(), dims.size(), size, status));
    return TF_TensorData(tensors.back());
  }
};

static float* data(TF_Tensor* tensor) { return real(TF_TensorData(tensor)); }

static std::vector<int64_t> dims_of(TF_Tensor* tensor) {
  std::vector<int64_t> dims;
  for (int at = 0; at < TF_NumDims(tensor); at++) dims.push_back(TF_Dim(tensor, at));
  return dims;
}

// The smaller operand is repeated, which broadcasts scalars and rows.
static void binary(Context context, const char* op, float (*combine)(float, float)) {
  Call call(context, op);
  TF_Tensor *x = call.input(0), *y = call.input(TF_NumInputs(context) - 1);
  int64_t m = TF_TensorElementCount(x), n = TF_TensorElementCount(y);
  float *a = data(x), *b = data(y), *c = real(call.output(dims_of(m < n ? y : x)));
  later([=] { for (int64_t at = 0; at < std::max(m, n); at++) c[at] = combine(a[at % m], b[at % n]); });
}

static void* new_product(TF_OpKernelConstruction* construction) {
  TF_Status* status = TF_NewStatus();
  TF_Bool* flags = new TF_Bool[2];
  TF_OpKernelConstruction_GetAttrBool(construction, "transpose_a", flags, status);
  TF_OpKernelConstruction_GetAttrBool(construction, "transpose_b", flags + 1, status);
  TF_DeleteStatus(status);
  count("MatMul created");
  return flags;
}

static void product(void* kernel, Context context) {
  Call call(context, "MatMul");
  bool ta = ((TF_Bool*)kernel)[0], tb = ((TF_Bool*)kernel)[1];
  TF_Tensor *x = call.input(0), *y = call.input(1);
  int64_t m = TF_Dim(x, ta), k = TF_Dim(x, !ta), n = TF_Dim(y, !tb);
  float *a = data(x), *b = data(y), *c = real(call.output({m, n}));
  later([=] {
    for (int64_t at = 0; at < m * n; at++) {
      int64_t i = at / n, j = at % n;
      c[at] = 0;
      for (int64_t p = 0; p < k; p++) c[at] += a[ta ? p * m + i : i * k + p] * b[tb ? j * k + p : p * n + j];
    }
  });
}

static void fill(void*, Context context) {
  Call call(context, "Fill");
  TF_Tensor* shape = call.input(0);
  int* sizes = (int*)TF_TensorData(shape);
  float* value = data(call.input(1));
  float* result = real(call.output({sizes, sizes + TF_TensorElementCount(shape)}));
  int64_t size = TF_TensorElementCount(call.tensors.back());
  later([=] { std::fill(result, result + size, *value); });
}

static void copy_tensor(Context, TF_Tensor* from, TF_Tensor* to) {
  copy_later(data(to), data(from), TF_TensorByteSize(from));
  TF_DeleteTensor(from);
  TF_DeleteTensor(to);
}

static void assign(void*, Context context) {
  Call call(context, "AssignVariableOp");
  TF_AssignVariable(context, 0, 1, false, copy_tensor, call.status);
}

static void descend(void*, Context context) {
  Call call(context, "ResourceApplyGradientDescent");
  TF_Tensor* variable;
  TF_GetInputTensorFromVariable(context, 0, true, false, false, copy_tensor, &variable, call.status);
  call.tensors.push_back(variable);
  float *v = data(variable), *rate = data(call.input(1)), *gradient = data(call.input(2));
  int64_t size = TF_TensorElementCount(variable);
  later([=] { for (int64_t at = 0; at < size; at++) v[at] -= *rate * gradient[at]; });
}

static void* new_scaling(TF_OpKernelConstruction* construction) {
  TF_Status* status = TF_NewStatus();
  float* factor = new float;
  TF_OpKernelConstruction_GetAttrFloat(construction, "factor", factor, status);
  TF_SetStatus(status, TF_INVALID_ARGUMENT, "the factor is zero");
  if (!*factor) TF_OpKernelConstruction_Failure(construction, status);
  TF_DeleteStatus(status);
  return factor;
}

template <bool on_host>
static void scale(void* kernel, Context context) {
  Call call(context, on_host ? "Opp on the CPU" : "Opp");
  TF_Tensor* x = call.input(0);
  float *a = (float*)TF_TensorData(x), *b = (float*)call.output(dims_of(x)), factor = *(float*)kernel;
  if (!on_host) a = real(a), b = real(b);
  int64_t size = TF_TensorElementCount(x);
  later([=] { for (int64_t at = 0; at < size; at++) b[at] = factor * a[at]; });
  if (on_host) drain();
}

static void add_kernel(const char* op, void (*compute)(void*, Context), const char* on_host = NULL,
                       void* (*create)(TF_OpKernelConstruction*) = NULL, const char* device = "SIM") {
  TF_Status* status = TF_NewStatus();
  TF_KernelBuilder* builder = TF_NewKernelBuilder(op, device, create, compute, NULL);
  TF_KernelBuilder_TypeConstraint(builder, compute == assign ? "dtype" : "T", TF_FLOAT, status);
  if (on_host) TF_KernelBuilder_HostMemory(builder, on_host);
  TF_RegisterKernelBuilder(op, builder, status);
  if (TF_GetCode(status) != TF_OK) abort();
  TF_DeleteStatus(status);
}

#define BINARY(op, value) \
  add_kernel(op, [](void*, Context x) { binary(x, op, [](float a, float b) { return value; }); })

void TF_InitKernel() {
  count("TF_InitKernel");
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Opp");
  TF_OpDefinitionBuilderAddInput(op, "x: T");
  TF_OpDefinitionBuilderAddOutput(op, "y: T");
  TF_OpDefinitionBuilderAddAttr(op, "T: {float, double} = DT_FLOAT");
  TF_OpDefinitionBuilderAddAttr(op, "factor: float = -1");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, [](TF_ShapeInferenceContext* x, TF_Status* status) {
    TF_ShapeHandle* shape = TF_NewShapeHandle();
    TF_ShapeInferenceContextGetInput(x, 0, shape, status);
    TF_ShapeInferenceContextSetOutput(x, 0, shape, status);
    TF_DeleteShapeHandle(shape);
  });
  TF_RegisterOpDefinition(op, status);
  TF_DeleteStatus(status);
  add_kernel("Opp", scale<false>, NULL, new_scaling);
  add_kernel("Opp", scale<true>, NULL, new_scaling, "CPU");
  BINARY("AddV2", a + b);
  BINARY("Sub", a - b);
  BINARY("Mul", a * b);
  BINARY("Neg", -a);
  add_kernel("MatMul", product, NULL, new_product);
  add_kernel("Fill", fill, "dims");
  if (!TF_AssignVariable) return;
  add_kernel("AssignVariableOp", assign, "resource");
  add_kernel("ResourceApplyGradientDescent", descend, "var");
}

// Turns each Neg into an Opp, whose name is as long.
static void optimize(void*, const TF_Buffer* given, const TF_GrapplerItem* item, TF_Buffer* result,
                     TF_Status* status) {
  int kept;
  size_t size;
  TF_GetNodesToPreserveListSize(item, &kept, &size, status);
  TF_GraphProperties* properties = TF_NewGraphProperties(item);
  TF_InferStatically(properties, 1, 0, 0, 0, status);
  TF_GetOutputPropertiesListSize(properties, "Neg", &kept, status);
  count("outputs of Neg", kept);
  TF_DeleteGraphProperties(properties);
  std::string graph((const char*)given->data, given->length);
  for (size_t at; (at = graph.find("\x12\x03Neg")) != graph.npos;) graph.replace(at + 2, 3, "Opp");
  *result = {memcpy(malloc(graph.size()), graph.data(), graph.size()), graph.size(), [](void* x, size_t) { free(x); }};
}

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status*) {
  params->device_type = "SIM";
  params->optimizer_configs->struct_size = TP_OPTIMIZER_CONFIGS_STRUCT_SIZE;
  *params->optimizer = {TP_OPTIMIZER_STRUCT_SIZE, NULL, NULL, optimize, NULL};
}

void TF_InitProfiler(TF_ProfilerRegistrationParams* params, TF_Status*) {
  *params->profiler = {TP_PROFILER_STRUCT_SIZE, NULL, "SIM"};
  TP_ProfilerFns* x = params->profiler_fns;
  x->struct_size = TP_PROFILER_FNS_STRUCT_SIZE;
  x->start = [](const TP_Profiler*, TF_Status*) { count("profiles started"); };
  x->stop = [](const TP_Profiler*, TF_Status*) { count("profiles stopped"); };
  x->collect_data_xspace = [](const TP_Profiler*, uint8_t* buffer, size_t* size, TF_Status*) {
    // An XSpace with one plane, which has only a name.
    static const char space[] = "\x0a\x0f\x12\x0d/device:SIM:0";
    if (buffer) memcpy(buffer, space, *size);
    *size = sizeof space - 1;
  };
  params->destroy_profiler = [](TP_Profiler*) {};
  params->destroy_profiler_fns = [](TP_ProfilerFns*) {};
}
