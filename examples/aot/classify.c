/* Reads 28 x 28 bytes from stdin, and says which digit they show. */

#include <stdio.h>

#include "digits.h"

static char arena[DIGITS_ARENA_BYTES];

int main(void) {
  float image[DIGITS_INPUT_IMAGE_COUNT], scores[DIGITS_OUTPUT_SCORES_COUNT];
  for (int at = 0; at < DIGITS_INPUT_IMAGE_COUNT; at++) {
    int pixel = getchar();
    if (pixel == EOF) {
      fprintf(stderr, "An image has %d bytes.\n", DIGITS_INPUT_IMAGE_COUNT);
      return 1;
    }
    image[at] = (float)pixel;
  }
  if (digits_run(image, scores, NULL, arena) != DIGITS_OK) return 1;

  int best = 0;
  for (int digit = 1; digit < DIGITS_OUTPUT_SCORES_COUNT; digit++)
    if (scores[digit] > scores[best]) best = digit;
  printf("%d, with probability %.3f\n", best, scores[best]);
  return 0;
}
