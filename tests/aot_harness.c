/* Runs a library named `model` on the inputs in stdin, again and again until that ends.
 * Each call writes its status, its outputs and the state to stdout.
 *
 * Every argument ends at a page that cannot be touched, or starts at one if there is a command-line
 * argument. Inputs are read-only, the arena holds rubbish, and the stack is small.
 * The build defines INPUTS, SIZES and ARGUMENTS. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "model.h"

enum { STACK_BYTES = 32 << 10 };
static const size_t sizes[] = {SIZES MODEL_STATE_BYTES, MODEL_ARENA_BYTES};
enum { COUNT = sizeof sizes / sizeof *sizes, STATE = COUNT - 2, ARENA = COUNT - 1 };
static void *at[COUNT];
static char *pages[COUNT];
static int32_t status;

static char *guarded(size_t size, int at_start, char **first_page) {
  size_t page = sysconf(_SC_PAGESIZE), whole = (size + page - 1) / page * page;
  char *start = mmap(NULL, whole + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + page, whole, PROT_READ | PROT_WRITE)) abort();
  *first_page = start + page;
  return *first_page + (at_start ? 0 : whole - size);
}

static void call(void) { status = model_run(ARGUMENTS at[STATE], at[ARENA]); }

int main(int argc, char **argv) {
  (void)argv;
  char *stack;
  guarded(STACK_BYTES, 1, &stack);
  for (int n = 0; n < COUNT; n++) at[n] = sizes[n] ? guarded(sizes[n], argc > 1, pages + n) : NULL;
  if (model_init(at[STATE]) != MODEL_OK) abort();

  while (getchar() != EOF) {
    for (int n = 0; n < INPUTS; n++) {
      if (!sizes[n]) continue;
      mprotect(pages[n], sizes[n], PROT_READ | PROT_WRITE);
      if (fread(at[n], 1, sizes[n], stdin) != sizes[n]) abort();
      mprotect(pages[n], sizes[n], PROT_READ);
    }
    memset(at[ARENA], 0xFF, sizes[ARENA]);
    ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    inner.uc_link = &outer;
    makecontext(&inner, call, 0);
    swapcontext(&outer, &inner);

    fwrite(&status, sizeof status, 1, stdout);
    for (int n = INPUTS; n <= STATE; n++)
      if (sizes[n]) fwrite(at[n], 1, sizes[n], stdout);
  }
  return 0;
}
