// Scores a point with the network that train.lua saves, without Lua.
//
//   cc predict.c $(pkg-config --cflags --libs gann) -o predict
//   ./predict circle.safetensors 0.3 -0.4
#include <gann.h>
#include <stdio.h>
#include <stdlib.h>

enum { CLASSES = 2 };

static void check(gann_status status) {
  if (status == GANN_OK) return;
  fprintf(stderr, "predict: %s\n", gann_last_error());
  exit(EXIT_FAILURE);
}

static bool parse(const char *text, double *number) {
  char *end;
  *number = strtod(text, &end);
  return end != text && *end == '\0';
}

// Replaces x by the output of the Dense layer at `position`, by which its tensors are named.
static void dense(gann_tensor *x, const gann_archive *model, int position,
                  const gann_algebra *algebra, gann_linear_fusion fusion) {
  gann_tensor weight = {0}, bias = {0}, y = {0};
  char name[32];
  snprintf(name, sizeof name, "%d.weight", position);
  check(gann_archive_get(&weight, model, name));
  snprintf(name, sizeof name, "%d.bias", position);
  check(gann_archive_get(&bias, model, name));
  check(gann_dense(&y, algebra, x, &weight, &bias, &fusion));
  gann_release(&weight);
  gann_release(&bias);
  gann_release(x);
  *x = y;
}

int main(int argc, char **argv) {
  double point[2], scores[CLASSES];
  if (argc != 4 || !parse(argv[2], &point[0]) || !parse(argv[3], &point[1])) {
    fprintf(stderr, "usage: predict MODEL X Y\n");
    return EXIT_FAILURE;
  }
  gann_archive *model = NULL;
  check(gann_archive_load(&model, argv[1]));
  gann_algebra *quaternions = NULL;
  check(gann_algebra_new(&quaternions, 3, 0, 0, (const char *[]){"", "12", "23", "13"}, 4));

  // The lift, the ReLU and the projection to real numbers are done by the Dense layers beside them.
  gann_tensor x = {0};
  check(gann_from_doubles(&x, point, &(gann_shape){2, {1, 2}}, GANN_FLOAT32));
  dense(&x, model, 2, quaternions, (gann_linear_fusion){.real_input = true, .rectify = true});
  dense(&x, model, 4, quaternions, (gann_linear_fusion){.real_output = true});

  bool fits = gann_numel(&x) == CLASSES;
  if (fits) {
    check(gann_to_doubles(&x, scores));
    printf("%s (scores %.6f %.6f)\n", scores[0] > scores[1] ? "inside" : "outside", scores[0],
           scores[1]);
  } else {
    fprintf(stderr, "predict: the model does not have %d classes\n", CLASSES);
  }
  gann_release(&x);
  gann_algebra_release(quaternions);
  gann_archive_release(model);
  return fits ? EXIT_SUCCESS : EXIT_FAILURE;
}
