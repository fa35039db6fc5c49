// Scores a point with the model that train.lua exports, without Lua.
//
//   cc predict.c $(pkg-config --cflags --libs gann) -o predict
//   ./predict circle.safetensors 0.3 -0.4
#include <stdio.h>
#include <stdlib.h>

#include <gann.h>

static void require(bool condition, const char *message) {
  if (condition) return;
  fprintf(stderr, "predict: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(gann_status status) { require(status == GANN_OK, gann_last_error()); }

int main(int argc, char **argv) {
  require(argc == 4, "the arguments are MODEL X Y");
  double point[2], scores[2];
  for (int i = 0; i < 2; i++) {
    char *end;
    point[i] = strtod(argv[2 + i], &end);
    require(end != argv[2 + i] && *end == '\0', "X and Y must be numbers");
  }

  gann_program *program = NULL;
  gann_tensor x = {0}, y = {0};
  check(gann_program_load(&program, argv[1]));
  check(gann_from_doubles(&x, point, &(gann_shape){2, {1, 2}}, GANN_FLOAT32));
  check(gann_program_run((gann_tensor *[]){&y}, 1, program, (const gann_tensor *[]){&x}, 1));

  require(gann_numel(&y) == 2, "the model does not have 2 classes");
  check(gann_to_doubles(&y, scores));
  printf("%s (scores %.6f %.6f)\n", scores[0] > scores[1] ? "inside" : "outside", scores[0],
         scores[1]);
  gann_release(&x);
  gann_release(&y);
  gann_program_release(program);
}
