// Statuses and buffers. These need no Python, so they work on any thread and at any time.
#include <errno.h>
#include <stdio.h>

#include "tensorflow/c/private.h"

typedef struct Payload { char* key; char* value; struct Payload* next; } Payload;
struct TSL_Status { TF_Code code; char* message; Payload* payloads; };

TF_Status* TF_NewStatus(void) { return calloc(1, sizeof(TF_Status)); }

void TF_SetStatus(TF_Status* status, TF_Code code, const char* msg) {
  if (!status) return;
  // The new message may be the old one.
  TF_Status old = *status;
  *status = (TF_Status){code, code != TF_OK && msg ? strdup(msg) : NULL, NULL};
  free(old.message);
  for (Payload* next; old.payloads; old.payloads = next) {
    next = old.payloads->next;
    free(old.payloads->key);
    free(old.payloads->value);
    free(old.payloads);
  }
}

void TF_DeleteStatus(TF_Status* status) {
  TF_SetStatus(status, TF_OK, NULL);
  free(status);
}

TF_Code TF_GetCode(const TF_Status* status) { return status ? status->code : TF_INVALID_ARGUMENT; }

const char* TF_Message(const TF_Status* status) {
  return status && status->message ? status->message : "";
}

void TF_SetPayload(TF_Status* status, const char* key, const char* value) {
  if (!status || status->code == TF_OK || !key || !value) return;
  Payload** place = &status->payloads;
  while (*place && strcmp((*place)->key, key)) place = &(*place)->next;
  if (!*place && !(*place = calloc(1, sizeof(Payload)))) return;
  if (!(*place)->key) (*place)->key = strdup(key);
  free((*place)->value);
  (*place)->value = strdup(value);
}

void TF_ForEachPayload(const TF_Status* status, TF_PayloadVisitor visitor, void* capture) {
  for (Payload* each = status && visitor ? status->payloads : NULL; each; each = each->next) {
    visitor(each->key, each->value, capture);
  }
}

static TF_Code code_of(int error) {
  switch (error) {
    case 0: return TF_OK;
    case EINVAL: case ENAMETOOLONG: case E2BIG: case EDOM: case EFAULT: case ESPIPE:
      return TF_INVALID_ARGUMENT;
    case ETIMEDOUT: return TF_DEADLINE_EXCEEDED;
    case ENOENT: case ENODEV: case ENXIO: case ESRCH: return TF_NOT_FOUND;
    case EEXIST: case EALREADY: return TF_ALREADY_EXISTS;
    case EPERM: case EACCES: case EROFS: return TF_PERMISSION_DENIED;
    case ENOTEMPTY: case EISDIR: case ENOTDIR: case EBADF: case EBUSY: case EPIPE:
      return TF_FAILED_PRECONDITION;
    case ENOSPC: case EDQUOT: case EMFILE: case ENFILE: case ENOMEM: return TF_RESOURCE_EXHAUSTED;
    case EFBIG: case EOVERFLOW: case ERANGE: return TF_OUT_OF_RANGE;
    case ENOSYS: case ENOTSUP: case EXDEV: return TF_UNIMPLEMENTED;
    case EAGAIN: case EINTR: case ECONNREFUSED: case ECONNRESET: return TF_UNAVAILABLE;
    case EDEADLK: return TF_ABORTED;
    case ECANCELED: return TF_CANCELLED;
    default: return TF_UNKNOWN;
  }
}

void TF_SetStatusFromIOError(TF_Status* status, int error_code, const char* context) {
  char* message;
  if (asprintf(&message, "%s; %s", context ? context : "", strerror(error_code)) < 0) message = NULL;
  TF_SetStatus(status, code_of(error_code), message);
  free(message);
}

static void free_contents(void* data, size_t length) { free(data); }

TF_Buffer* TF_NewBuffer(void) { return calloc(1, sizeof(TF_Buffer)); }

TF_Buffer* TF_NewBufferFromString(const void* proto, size_t proto_len) {
  void* copy = proto || !proto_len ? malloc(proto_len ? proto_len : 1) : NULL;
  TF_Buffer* buffer = copy ? TF_NewBuffer() : NULL;
  if (!buffer) {
    free(copy);
    return NULL;
  }
  if (proto_len) memcpy(copy, proto, proto_len);
  *buffer = (TF_Buffer){copy, proto_len, free_contents};
  return buffer;
}

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer && buffer->data_deallocator) {
    buffer->data_deallocator((void*)buffer->data, buffer->length);
  }
  free(buffer);
}

TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return buffer ? *buffer : (TF_Buffer){0}; }
