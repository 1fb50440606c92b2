// What real TensorFlow is not asked to survive. The first argument chooses a test.
#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <string>
#include <thread>

#include "common.h"

static void loops() {
  TF_Graph* graph = TF_NewGraph();
  TF_Output start = placeholder(graph, "start", TF_INT32), end;
  TF_WhileParams loop = TF_NewWhile(graph, &start, 1, status);
  TF_Output limit = constant(loop.cond_graph, "limit", ints({}, {100}));
  loop.cond_output = node(loop.cond_graph, "Less", "less", {loop.cond_inputs[0], limit});
  loop.body_outputs[0] = node(loop.body_graph, "Add", "twice", {loop.body_inputs[0], loop.body_inputs[0]});
  loop.name = "loop";
  TF_FinishWhile(&loop, status, &end);
  CHECK();
  show("loop", run(session_on(graph), end, {start}, {ints({}, {3})}));
}

static void bad_arguments() {
  TF_Graph *graph = TF_NewGraph(), *other = TF_NewGraph();
  TF_Output x = placeholder(graph, "x"), foreign = placeholder(other, "x");
  TF_Session* session = session_on(graph);
  TFE_Context* context = new_context();
  TFE_TensorHandle* handle = handle_of(floats({}, {1}));
  auto refused = [](int line) {
    if (TF_GetCode(status) == TF_OK || !*TF_Message(status)) printf("line %d was accepted\n", line);
  };
#define REFUSED(call) (call), refused(__LINE__)
  REFUSED(run(NULL, x));
  REFUSED(run((TF_Session*)graph, x));
  REFUSED(run(session, {NULL, 0}));
  REFUSED(run(session, {x.oper, 5}));
  REFUSED(run(session, {x.oper, -1}));
  REFUSED(run(session, foreign));
  REFUSED(run(session, x, {x}, {NULL}));
  REFUSED(run(session, x, {x}, {ints({}, {1})}));
  REFUSED(run(session, x, {x}, {TF_AllocateTensor(TF_QINT8, NULL, 0, 1)}));
  REFUSED(TF_SessionRun(session, NULL, NULL, NULL, 1, NULL, NULL, 1, NULL, -1, NULL, status));
  REFUSED(TF_SessionRun(session, TF_CreateRunOptions(1), 0, 0, 0, 0, 0, 0, 0, 0, 0, status));
  REFUSED(TF_FinishOperation(begin(graph, "Neg", "y", {foreign}), status));
  REFUSED(TF_FinishOperation(begin(graph, "Neg", "y", {{NULL, 0}}), status));
  REFUSED(TF_FinishOperation(begin(graph, "Neg", "no spaces", {x}), status));
  REFUSED(TF_FinishOperation(NULL, status));
  REFUSED(TF_OperationGetAttrType(x.oper, "dtype", NULL, status));
  REFUSED(TF_GraphImportGraphDef(graph, NULL, TF_NewImportGraphDefOptions(), status));
  REFUSED(TF_LoadSessionFromSavedModel(NULL, NULL, NULL, NULL, 0, graph, NULL, status));
  REFUSED(TF_LoadLibrary("/no such library.so", status));
  REFUSED(TF_NewServer("", 0, status));
  REFUSED(TFE_NewOp(context, "\xff\xfe", status));
  REFUSED(TFE_NewTensorHandle(NULL, status));
  REFUSED(TFE_TensorHandleDim(handle, 3, status));
  REFUSED(execute(begin(context, "AddV2", {handle})));
  REFUSED(TFE_Execute(begin(context, "Neg", {handle}), NULL, NULL, status));
  REFUSED(TFE_ContextAddFunctionDef(context, NULL, 9, status));
  TFE_Op* op = begin(context, "Neg", {handle});
  TFE_OpSetAttrIntList(op, "list", NULL, 3);
  REFUSED(execute(op));
  TFE_DeleteTensorHandle(handle = handle_of(floats({}, {1})));
  REFUSED(TFE_TensorHandleResolve(handle, status));
  TF_DeleteGraph(NULL);
  TF_DeleteTensor(NULL);
  int64_t negative = -1, huge[] = {1ll << 40, 1ll << 40};
  printf("%d %d\n", !TF_AllocateTensor(TF_FLOAT, &negative, 1, 4), !TF_AllocateTensor(TF_FLOAT, huge, 2, 4));
}

struct Shared {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x"), y = node(graph, "MatMul", "y", {x, x});
  TF_Session* session = session_on(graph);
  TFE_Context* context = new_context();

  // Makes about 20 calls, of which one fails.
  void round(float value) {
    TF_Tensor* first = run(session, y, {x}, {floats({1, 1}, {value})});
    CHECK();
    TFE_TensorHandle *square = handle_of(first), *sum = execute(begin(context, "AddV2", {square, square}));
    TF_Tensor* second = TFE_TensorHandleResolve(sum, status);
    CHECK();
    if (*(float*)TF_TensorData(second) != 2 * value * value) printf("wrong for %f\n", value);
    TFE_TensorHandleDeviceName(sum, status);
    TFE_TensorHandleDim(sum, 7, status);
    TF_DeleteTensor(second);
    TFE_DeleteTensorHandle(square);
    TFE_DeleteTensorHandle(sum);
  }
};

static void threads() {
  // The first call, which starts Python, is a race too.
  std::vector<std::thread> all;
  for (int at = 0; at < 4; at++) all.emplace_back([] { TF_DeleteGraph(TF_NewGraph()); });
  for (auto& each : all) each.join();
  all.clear();
  Shared shared;
  for (int at = 0; at < 8; at++) {
    all.emplace_back([&shared, at] {
      TFE_ContextSetExecutorForThread(shared.context, TFE_NewExecutor(at % 2, false, 4));
      for (int count = 0; count < 100; count++) shared.round(at * 100 + count);
    });
  }
  for (auto& each : all) each.join();
  struct sigaction interrupt;
  sigaction(SIGINT, NULL, &interrupt);
  printf("Ctrl-C is the program's: %d\n", interrupt.sa_handler == SIG_DFL || interrupt.sa_handler == SIG_IGN);
}

static void exit_with_threads() {
  static std::atomic<int> rounds;
  Shared* shared = new Shared;
  for (int at = 0; at < 4; at++) {
    std::thread([shared, at] {
      for (int size = 200 + at;; size++, rounds++) {
        shared->round(size % 100);
        // New shapes keep the compiler busy.
        TF_Tensor* input = floats({size % 300, size % 300}, std::vector<float>(90000));
        TF_DeleteTensor(run(shared->session, shared->y, {shared->x}, {input}));
      }
    }).detach();
  }
  while (rounds < 10) usleep(1000);
  puts("leaving");
}

static long resident_kilobytes() {
  long size, resident;
  FILE* file = fopen("/proc/self/statm", "r");
  if (fscanf(file, "%ld %ld", &size, &resident) != 2) exit(1);
  fclose(file);
  return resident * sysconf(_SC_PAGESIZE) / 1024;
}

static void leaks(int rounds) {
  Shared shared;
  for (int count = 0; count < 500; count++) shared.round(count % 100);
  long before = resident_kilobytes();
  for (int count = 0; count < rounds; count++) shared.round(count % 100);
  printf("%ld\n", resident_kilobytes() - before);
}

// Each task sets a key, and reads the other's.
static void coordinate(const char* server, const char* own, const char* other) {
  TFE_Context* context = new_context();
  TF_Buffer *definition = TFE_GetServerDef(server, status), *value = TF_NewBuffer();
  CHECK();
  TFE_EnableCollectiveOps(context, definition->data, definition->length, status);
  CHECK();
  // The task stays for as long as one of its contexts does.
  TFE_Context* second = new_context();
  TFE_EnableCollectiveOps(second, definition->data, definition->length, status);
  TFE_DeleteContext(second);
  TFE_InsertConfigKeyValue(context, own, (std::string("from ") + own).c_str(), status);
  CHECK();
  TFE_InsertConfigKeyValue(context, own, "again", status);
  show_code("set twice");
  TFE_GetConfigKeyValue(context, other, 30000, value, status);
  printf("%.*s\n", (int)value->length, (const char*)value->data);
  TFE_WaitAtBarrier(context, "read", 30000, status);
  CHECK();
  TFE_DeleteConfigKeyValue(context, own, status);
  TFE_GetConfigKeyValue(context, own, 50, TF_NewBuffer(), status);
  show_code("deleted");
  TFE_DeleteContext(context);
}

static void with_plugin(const char* path) {
  TF_LoadPluggableDeviceLibrary(path, status);
  CHECK();
  TFE_Context* context = new_context();
  TFE_TensorHandle* x = handle_of(floats({2}, {1, 2}));
  TFE_TensorHandle* there = TFE_TensorHandleCopyToDevice(x, context, "SIM:1", status);
  CHECK();
  TFE_TensorHandle* sum = execute(begin(context, "AddV2", {x, there}));
  show(TFE_TensorHandleDeviceName(sum, status), sum);
  TFE_ContextSetThreadLocalDevicePlacementPolicy(context, TFE_DEVICE_PLACEMENT_EXPLICIT);
  TFE_Op* op = begin(context, "AddV2", {x, there});
  TFE_OpSetDevice(op, "SIM:1", status);
  execute(op);
  show_code("without a copy");
  TF_Graph* graph = TF_NewGraph();
  TF_Output input = placeholder(graph, "x"), y = node(graph, "Opp", "y", {input});
  show("its op", run(session_on(graph), y, {input}, {floats({}, {3})}));
}

int main(int count, char** arguments) {
  std::string test = arguments[1];
  if (test == "loops") loops();
  if (test == "bad_arguments") bad_arguments();
  if (test == "threads") threads();
  if (test == "exit") exit_with_threads();
  if (test == "leaks") leaks(atoi(arguments[2]));
  if (test == "coordinate") coordinate(arguments[2], arguments[3], arguments[4]);
  if (test == "plugin") with_plugin(arguments[2]);
}
