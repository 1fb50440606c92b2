// Opens the library as a language's binding would: privately, and then closes it.
#include <dlfcn.h>
#include <stdio.h>

#include "tensorflow/c/eager/c_api.h"

#define CALL(name) ((__typeof__(&name))dlvsym(library, #name, "tensorflow"))

int main(int count, char** arguments) {
  for (int round = 0; round < 2; round++) {
    void* library = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    TF_Status* status = CALL(TF_NewStatus)();
    TFE_Context* context = CALL(TFE_NewContext)(CALL(TFE_NewContextOptions)(), status);
    TF_DeviceList* devices = CALL(TFE_ContextListDevices)(context, status);
    int found = CALL(TF_DeviceListCount)(devices);
    printf("%d %d %s\n", found, CALL(TF_GetCode)(status), CALL(TF_Message)(status));
    dlclose(library);
  }
}
