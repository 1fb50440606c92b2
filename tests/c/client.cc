// Prints what the C API does. `client.txt` is its output on real TensorFlow.
#include "common.h"

static int freed;
static void count_free(void*, size_t, void* counter) { ++*(int*)counter; }

static void values() {
  TF_SetStatus(status, TF_NOT_FOUND, "gone");
  TF_SetPayload(status, "key", "value");
  TF_ForEachPayload(status, [](const char* k, const char* v, void*) { printf("%s=%s\n", k, v); }, 0);
  printf("status: %d %s\n", TF_GetCode(status), TF_Message(status));
  TF_SetStatus(status, TF_OK, "");
  for (int type = 1; type <= 25; type++) printf("%zu ", TF_DataTypeSize((TF_DataType)type));
  printf("\nversion %s\n", TF_Version());

  alignas(64) static float data[8] = {1, 2, 3, 4, 5, 6, 7, 8};
  int64_t dims[] = {2, 3}, flat = 24;
  TF_Tensor* tensor = TF_NewTensor(TF_FLOAT, dims, 2, data, 24, count_free, &freed);
  printf("aligned: shares %d, freed %d\n", TF_TensorData(tensor) == data, freed);
  TF_Tensor* bytes = TF_AllocateTensor(TF_UINT8, NULL, 0, 1);
  TF_TensorBitcastFrom(tensor, TF_UINT8, bytes, &flat, 1, status);
  TF_TensorBitcastFrom(tensor, TF_FLOAT, bytes, &flat, 1, status);
  show_code("bitcast to more bytes");
  show("tensor", tensor);
  printf("with a bitcast left: freed %d\n", freed);
  TF_DeleteTensor(bytes);
  printf("deleted: freed %d\n", freed);
  tensor = TF_NewTensor(TF_FLOAT, dims, 2, data + 1, 24, count_free, &freed);
  printf("unaligned: shares %d, freed %d\n", TF_TensorData(tensor) == data + 1, freed);
  show("copy", tensor);
  tensor = TF_NewTensor(TF_FLOAT, dims, 2, data, 8, count_free, &freed);
  printf("too short: %d, freed %d\n", tensor == NULL, freed);
}

static void attributes(TF_Graph* graph) {
  TF_Output image = constant(graph, "image", floats({1, 2, 2, 1}, {1, 5, 3, 2}));
  TF_OperationDescription* description = begin(graph, "MaxPool", "pool", {image});
  int64_t window[] = {1, 2, 2, 1}, read[4];
  TF_SetAttrIntList(description, "ksize", window, 4);
  TF_SetAttrIntList(description, "strides", window, 4);
  TF_SetAttrString(description, "padding", "VALID", 5);
  TF_Operation* pool = finish(description).oper;
  for (const char* name : {"ksize", "padding", "data_format", "T", "explicit_paddings"}) {
    TF_AttrMetadata about = TF_OperationGetAttrMetadata(pool, name, status);
    printf("%s: list %d of %d, type %d, total %d\n", name, about.is_list, (int)about.list_size,
           about.type, (int)about.total_size);
  }
  char text[8] = "";
  TF_OperationGetAttrString(pool, "data_format", text, 4, status);
  TF_OperationGetAttrIntList(pool, "ksize", read, 4, status);
  printf("%s %d, %d attributes\n", text, (int)read[1], TF_OperationGetNumAttrs(pool));
  TF_OperationGetAttrInt(pool, "padding", read, status);
  show_code("attribute of another kind");
  TF_OperationGetAttrInt(pool, "absent", read, status);
  show_code("absent attribute");
  TF_GraphGetTensorShape(graph, {pool, 0}, read, 4, status);
  printf("pooled: %d %d\n", (int)read[1], (int)read[3]);
  TF_Tensor* value;
  printf("constant: %d\n", TF_TryEvaluateConstant(graph, {pool, 0}, &value, status));
  show("its value", value);
}

static void graphs() {
  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x"), w = constant(graph, "w", floats({2, 2}, {1, 2, 3, 4}));
  TF_Output y = node(graph, "Tanh", "y", {node(graph, "MatMul", "product", {x, w})});
  TF_Output three = constant(graph, "three", floats({3, 1}, {1, 2, 3}));
  TF_FinishOperation(begin(graph, "MatMul", "bad", {w, three}), status);
  show_code("shapes that do not fit");
  TF_FinishOperation(begin(graph, "Neg", "y", {w}), status);
  show_code("a name in use");
  TF_FinishOperation(begin(graph, "NoSuchOp", "z"), status);
  show_code("an unknown op");
  TF_FinishOperation(begin(graph, "AddV2", "z", {w, placeholder(graph, "n", TF_INT32)}), status);
  show_code("mixed dtypes");
  attributes(graph);
  size_t position = 0;
  while (TF_Operation* op = TF_GraphNextOperation(graph, &position)) {
    printf("%s=%s(%d)->%d used %d\n", TF_OperationName(op), TF_OperationOpType(op),
           TF_OperationNumInputs(op), TF_OperationOutputType({op, 0}),
           TF_OperationOutputNumConsumers({op, 0}));
  }
  printf("rank of x: %d\n", TF_GraphGetTensorNumDims(graph, x, status));

  TF_Session* session = session_on(graph);
  show("y", run(session, y, {x}, {floats({1, 2}, {.1f, .2f})}));
  run(session, y);
  show_code("without its feed");
  run(session, y, {x}, {floats({1, 3}, {1, 2, 3})});
  show_code("a bad feed");
  TF_Output sources[] = {x, w, TF_OperationInput({y.oper, 0})}, gradients[3];
  TF_AddGradients(graph, &y, 1, sources, 3, NULL, status, gradients);
  CHECK();
  for (TF_Output each : gradients) show("gradient", run(session, each, {x}, {floats({1, 2}, {.1f, .2f})}));
  TF_AddGradients(graph, &y, 1, &three, 1, NULL, status, gradients);
  show_code("an unconnected gradient");

  TF_Buffer* saved = TF_NewBuffer();
  TF_GraphToGraphDef(graph, saved, status);
  TF_Graph* other = TF_NewGraph();
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(other, saved, options, status);
  CHECK();
  TF_GraphImportGraphDef(other, saved, options, status);
  show_code("importing twice");
  TF_ImportGraphDefOptionsSetPrefix(options, "again");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, {TF_GraphOperationByName(other, "w"), 0});
  TF_ImportGraphDefOptionsAddReturnOutput(options, "product", 0);
  TF_Output squared;
  TF_GraphImportGraphDefWithReturnOutputs(other, saved, options, &squared, 1, status);
  CHECK();
  TF_Session* second = session_on(other);
  TF_DeleteGraph(other);
  show(TF_OperationName(squared.oper), run(second, squared));
  TF_Buffer* damaged = TF_NewBufferFromString("\xff\xff", 2);
  TF_GraphImportGraphDef(graph, damaged, options, status);
  show_code("a damaged GraphDef");
  TF_CloseSession(second, status);
  run(second, squared);
  printf("closed: %d\n", TF_GetCode(status) != TF_OK);
  TF_DeleteSession(second, status);
}

static void training() {
  TF_Graph* graph = TF_NewGraph();
  TF_OperationDescription* description = begin(graph, "VarHandleOp", "v");
  int64_t two = 2;
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  TF_SetAttrShape(description, "shape", &two, 1);
  TF_SetAttrString(description, "shared_name", "v", 1);
  TF_Output handle = finish(description), gradient;
  description = begin(graph, "ReadVariableOp", "read", {handle});
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  TF_Output v = finish(description), loss = node(graph, "Square", "loss", {v});
  TF_AddGradients(graph, &loss, 1, &v, 1, NULL, status, &gradient);
  CHECK();
  TF_Output first = constant(graph, "first", floats({2}, {4, -8}));
  TF_Output rate = constant(graph, "rate", floats({}, {.1f}));
  TF_Operation* start = node(graph, "AssignVariableOp", "start", {handle, first}).oper;
  TF_Operation* step = node(graph, "ResourceApplyGradientDescent", "step", {handle, rate, gradient}).oper;
  TF_Session* session = session_on(graph);
  run(session, v);
  show_code("before it is set");
  for (int count = 0; count <= 12; count++) {
    TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, count ? &step : &start, 1, NULL, status);
    CHECK();
  }
  show("trained", run(session, v));
}

static void saved_model(const char* path) {
  TF_Graph* graph = TF_NewGraph();
  TF_SessionOptions* options = TF_NewSessionOptions();
  const char *tag = "serve", *wrong = "train";
  TF_LoadSessionFromSavedModel(options, NULL, path, &wrong, 1, graph, NULL, status);
  show_code("another tag");
  TF_LoadSessionFromSavedModel(options, NULL, "/no such model", &tag, 1, graph, NULL, status);
  show_code("no model");
  TF_Buffer* meta_graph = TF_NewBuffer();
  TF_Session* session = TF_LoadSessionFromSavedModel(options, NULL, path, &tag, 1, graph, meta_graph, status);
  CHECK();
  printf("has a metagraph: %d\n", meta_graph->length > 0);
  TF_Output x = {TF_GraphOperationByName(graph, "serving_default_x"), 0};
  TF_Output y = {TF_GraphOperationByName(graph, "StatefulPartitionedCall"), 0};
  // One tensor is filled again and again, as servers do.
  TF_Tensor *input = floats({1, 3}, {0, 1, 2}), *output;
  for (int call = 0; call < 12; call++) {
    *(float*)TF_TensorData(input) = call;
    TF_SessionRun(session, NULL, &x, &input, 1, &y, &output, 1, NULL, 0, NULL, status);
    CHECK();
    show("model", output);
  }
}

static void place(const char* what, TFE_TensorHandle* handle) {
  printf("%s: %s %s %d\n", what, TFE_TensorHandleDeviceName(handle, status),
         TFE_TensorHandleDeviceType(handle, status), TFE_TensorHandleDeviceID(handle, status));
}

static void eager() {
  TFE_Context* context = new_context();
  TFE_SetLogicalCpuDevices(context, 2, "/job:localhost/replica:0/task:0", status);
  CHECK();
  TF_DeviceList* devices = TFE_ContextListDevices(context, status);
  for (int at = 0; at < TF_DeviceListCount(devices); at++) puts(TF_DeviceListName(devices, at, status));
  TFE_TensorHandle* m = handle_of(floats({2, 2}, {1, 2, 3, 4}));
  TFE_Op* op = begin(context, "MatMul", {m, m});
  TFE_OpSetAttrBool(op, "transpose_b", 1);
  TFE_OpSetDevice(op, "CPU:1", status);
  TFE_TensorHandle* product = execute(op);
  show("product", product);
  place("made on", m);
  place("copied to", TFE_TensorHandleCopyToDevice(m, context, "CPU:1", status));
  place("copied to", TFE_TensorHandleCopyToDevice(product, context, "CPU:0", status));
  TFE_TensorHandleCopyToDevice(product, context, "CPU:7", status);
  printf("no such device: %d\n", TF_GetCode(status) != TF_OK);
  op = begin(context, "Neg", {m});
  TFE_OpSetAttrType(op, "T", TF_INT32);
  show("a type that is set too late", execute(op));
  TFE_NewOp(context, "NoSuchOp", status);
  show_code("an unknown op");
  TFE_TensorHandleNumDims(NULL, status);
  show_code("no handle");

  TFE_TensorHandle *parts[] = {m, product}, *axis = handle_of(ints({}, {0}));
  op = begin(context, "ConcatV2", {});
  TFE_OpAddInputList(op, parts, 2, status);
  TFE_OpAddInput(op, axis, status);
  printf("values: %d\n", TFE_OpGetInputLength(op, "values", status));
  show("joined", execute(op));
  op = begin(context, "Split", {axis, m});
  TFE_OpSetAttrInt(op, "num_split", 2);
  int room = 2;
  TFE_Execute(op, parts, &room, status);
  show("second half", parts[1]);
  execute(op);
  show_code("too little room");

  int64_t two = 2;
  TF_Tensor* words = TF_AllocateTensor(TF_STRING, &two, 1, 2 * sizeof(TF_TString));
  TF_TString* texts = (TF_TString*)TF_TensorData(words);
  for (int at = 0; at < 2; at++) TF_TString_Init(texts + at);
  TF_TString_Copy(texts, "short", 5);
  TF_StringCopy(texts + 1, "a text that is too long to lie inline", 37);
  show("upper", execute(begin(context, "StringUpper", {handle_of(words)})));

  alignas(64) static float data[2] = {1, 2};
  freed = 0;
  TFE_TensorHandle* shared = handle_of(TF_NewTensor(TF_FLOAT, &two, 1, data, 8, count_free, &freed));
  show("negated", execute(begin(context, "Neg", {shared})));
  printf("held: freed %d\n", freed);
  TFE_DeleteTensorHandle(shared);
  printf("let go: freed %d\n", freed);

  op = begin(context, "VarHandleOp", {});
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  TFE_OpSetAttrShape(op, "shape", NULL, -1, status);
  TFE_OpSetAttrString(op, "shared_name", "cd2c89b7-88b7-44c8-ad83-06c2a9158347", 36);
  TFE_TensorHandle* variable = execute(op);
  show("is set", execute(begin(context, "VarIsInitializedOp", {variable})));
  execute(begin(context, "AssignVariableOp", {variable, m}));
  execute(begin(context, "AssignAddVariableOp", {variable, m}));
  op = begin(context, "ReadVariableOp", {variable});
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  show("variable", execute(op));

  TF_Graph* graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x"), y = node(graph, "Mul", "y", {x, node(graph, "Neg", "n", {x})});
  TF_Function* function = TF_GraphToFunction(graph, "f", 0, -1, NULL, 1, &x, 1, &y, NULL, NULL, "", status);
  CHECK();
  TFE_ContextAddFunction(context, function, status);
  for (int call = 0; call < 10; call++) product = execute(begin(context, "f", {m}));
  show("function", product);
  TFE_ContextRemoveFunction(context, "f", status);
  printf("has it: %d\n", TFE_ContextHasFunction(context, "f"));
  TFE_InsertConfigKeyValue(context, "key", "value", status);
  show_code("no cluster");
}

static void asynchronous() {
  TFE_Context* context = new_context();
  TFE_Executor* executor = TFE_NewExecutor(true, true, 0);
  TFE_ContextSetExecutorForThread(context, executor);
  printf("asynchronous: %d\n", TFE_ExecutorIsAsync(TFE_ContextGetExecutorForThread(context)));
  TFE_TensorHandle *m = handle_of(floats({2, 2}, {1, 2, 3, 4})), *sum = m;
  for (int count = 0; count < 50; count++) sum = execute(begin(context, "AddV2", {sum, m}));
  show("sum", sum);
  execute(begin(context, "AddV2", {m, handle_of(ints({}, {1}))}));
  show_code("a type error, at once");
  TFE_Op* failing[] = {
      begin(context, "MatMul", {m, handle_of(floats({3, 1}, {1, 2, 3}))}),
      begin(context, "GatherV2", {m, handle_of(ints({1}, {9})), handle_of(ints({}, {0}))}),
  };
  for (TFE_Op* op : failing) {
    TFE_TensorHandle* bad = execute(op);
    show_code("queued");
    TFE_ExecutorWaitForAllPendingNodes(executor, status);
    show_code("at the wait");
    TFE_TensorHandleResolve(bad, status);
    show_code("on the handle");
    execute(begin(context, "Neg", {m}));
    show_code("the next op");
    TFE_ExecutorClearError(executor);
    show("once cleared", execute(begin(context, "Neg", {m})));
  }
}

int main(int count, char** arguments) {
  values();
  graphs();
  training();
  saved_model(arguments[1]);
  eager();
  asynchronous();
}
