// The way into Python. It starts at the first call that needs it, and is never shut down.
// `settings.h` and `entry_points.h` are written for each build.
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <wchar.h>

#include "tensorflow/c/private.h"
#include "settings.h"

enum { EXIT_PATIENCE_MS = 2000 };

static void* (*resolver)(const char* name);
static char failure[2048];
static pthread_once_t start_once = PTHREAD_ONCE_INIT;
static int callers;
static bool is_closing;
static __thread int depth;
static __thread bool is_closer;

void thalweg_attach(void* (*resolve)(const char* name)) {
  __atomic_store_n(&resolver, resolve, __ATOMIC_SEQ_CST);
}

void thalweg_detach(const char* reason) {
  snprintf(failure, sizeof failure, "%s", reason);
  thalweg_attach(NULL);
}

static void* own_handle(int flags) {
  Dl_info own;
  dladdr((void*)own_handle, &own);
  return dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | flags);
}

void thalweg_make_global(void) { own_handle(RTLD_GLOBAL); }

// Python's headers are not needed for so few functions.
#define PYTHON(result, name, ...) ((result (*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, #name))

static void run(const char* call) {
  char* program;
  if (asprintf(&program, "%s\n%s(%p)", START_PROGRAM, call, own_handle(0)) < 0) return;
  int lock = PYTHON(int, PyGILState_Ensure, void)();
  // Its names stay out of a host's own `__main__`.
  void* names = PYTHON(void*, PyDict_New, void)();
  void* code = PYTHON(void*, Py_CompileString, char*, char*, int)(program, "libtensorflow", 257);
  if (!code || !PYTHON(void*, PyEval_EvalCode, void*, void*, void*)(code, names, names)) {
    PYTHON(void, PyErr_Print, void)();
  }
  PYTHON(void, PyGILState_Release, int)(lock);
  free(program);
}

static void turn_on(const char* flag) {
  int* place = dlsym(RTLD_DEFAULT, flag);
  if (place) *place = 1;
}

static void start_own_python(void) {
  // Python takes over the locale and Ctrl-C, which belong to the program.
  char* locale = strdup(setlocale(LC_CTYPE, NULL));
  struct sigaction interrupt;
  sigaction(SIGINT, NULL, &interrupt);
  turn_on("Py_IgnoreEnvironmentFlag");
  turn_on("Py_UnbufferedStdioFlag");
  turn_on("Py_UTF8Mode");
  PYTHON(void, Py_SetProgramName, const wchar_t*)(PYTHON_PROGRAM);
  PYTHON(void, Py_InitializeEx, int)(0);
  PYTHON(void*, PyEval_SaveThread, void)();
  run("alone");
  sigaction(SIGINT, &interrupt, NULL);
  setlocale(LC_CTYPE, locale);
  free(locale);
}

static void start(void) {
  if (resolver || *failure) return;
  bool has_python = PYTHON(int, Py_IsInitialized, void) != NULL;
  if (has_python && PYTHON(int, Py_IsInitialized, void)()) {
    run("as_guest");
    if (!resolver) thalweg_detach("libtensorflow needs Thalweg in the Python that has loaded it.");
  } else if (!access(PYTHON_LANDMARK, R_OK) &&
             (has_python || dlopen(PYTHON_LIBRARY, RTLD_NOW | RTLD_GLOBAL))) {
    start_own_python();
  }
  if (resolver) return;
  if (!*failure) {
    thalweg_detach("libtensorflow could not start Thalweg with " PYTHON_LIBRARY
                   ". If that Python or its packages have moved, run `thalweg capi` again.");
  }
  fprintf(stderr, "%s\n", failure);
}

static bool enter(void** slot, const char* name, TF_Status* status) {
  if (!depth++) {
    __atomic_add_fetch(&callers, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&is_closing, __ATOMIC_SEQ_CST) && !is_closer) {
      __atomic_sub_fetch(&callers, 1, __ATOMIC_SEQ_CST);
      for (;;) pause();
    }
    pthread_once(&start_once, start);
  }
  void* (*resolve)(const char*) = __atomic_load_n(&resolver, __ATOMIC_SEQ_CST);
  if (resolve && !__atomic_load_n(slot, __ATOMIC_ACQUIRE)) {
    __atomic_store_n(slot, resolve(name), __ATOMIC_RELEASE);
  }
  bool is_ready = resolve && *slot;
  TF_SetStatus(status, is_ready ? TF_OK : TF_FAILED_PRECONDITION, failure);
  return is_ready;
}

static void leave(void) {
  if (!--depth) __atomic_sub_fetch(&callers, 1, __ATOMIC_SEQ_CST);
}

#include "entry_points.h"

// LLVM's destructors run before the program's own, which may still wait for threads that call in.
static void when_exit_begins(void* unused) {
  if (resolver) thalweg_stop_compiling();
}

// Of all that `exit` runs, the destructors of the thread's own variables come first.
__attribute__((constructor)) static void when_loaded(void) {
  extern int __cxa_thread_atexit_impl(void (*)(void*), void*, void*) __attribute__((weak));
  if (__cxa_thread_atexit_impl && syscall(SYS_gettid) == getpid()) {
    __cxa_thread_atexit_impl(when_exit_begins, NULL, (void*)when_loaded);
  }
}

// NumPy's libraries are closed next, so no other thread may be inside them.
__attribute__((destructor)) static void when_exit_ends(void) {
  is_closer = true;
  __atomic_store_n(&is_closing, true, __ATOMIC_SEQ_CST);
  for (int waited = 0; waited < EXIT_PATIENCE_MS; waited++) {
    if (__atomic_load_n(&callers, __ATOMIC_SEQ_CST) <= (depth > 0)) break;
    usleep(1000);
  }
}

const char* TF_Version(void) { return TENSORFLOW_VERSION; }
