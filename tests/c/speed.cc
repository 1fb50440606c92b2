// Prints what a tiny call costs. It takes the folder of the model that `model.py` saves.
#include <chrono>

#include "common.h"

template <typename Call>
static void report(const char* what, Call call) {
  const int calls = 5000;
  for (int at = 0; at < calls / 10; at++) call();
  auto start = std::chrono::steady_clock::now();
  for (int at = 0; at < calls; at++) call();
  std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  CHECK();
  printf("%s: %.0f µs\n", what, taken.count() / calls);
}

int main(int, char** arguments) {
  TF_Graph* graph = TF_NewGraph();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, arguments[1],
                                                     &tag, 1, graph, NULL, status);
  CHECK();
  TF_Output x = {TF_GraphOperationByName(graph, "serving_default_x"), 0};
  TF_Output y = {TF_GraphOperationByName(graph, "StatefulPartitionedCall"), 0};
  report("a session run", [&] { TF_DeleteTensor(run(session, y, {x}, {floats({1, 3}, {1, 1, 2})})); });

  TFE_Context* context = new_context();
  TFE_TensorHandle* pair = handle_of(floats({2}, {1, 2}));
  report("an eager op", [&] { TFE_DeleteTensorHandle(execute(begin(context, "AddV2", {pair, pair}))); });
}
