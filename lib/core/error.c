#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[2048];

void gann_set_error(const char *format, ...) {
  char text[sizeof message]; // an argument may be the former message
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  memcpy(message, text, sizeof message);
}

const char *gann_last_error(void) { return message; }
