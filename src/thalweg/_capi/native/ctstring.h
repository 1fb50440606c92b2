// An element of a string tensor. Programs compile these functions into themselves, so the layout
// is part of the ABI: the two low bits of the first byte are the type, and the size is above them.
#ifndef THALWEG_CTSTRING_H_
#define THALWEG_CTSTRING_H_

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef enum TF_TString_Type {
  TF_TSTR_SMALL, TF_TSTR_LARGE, TF_TSTR_OFFSET, TF_TSTR_VIEW, TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

enum { TF_TString_SmallCapacity = 22 };

typedef struct TStringOwnerCApi {
  void (*ref)(struct TStringOwnerCApi* self);
  bool (*unref)(struct TStringOwnerCApi* self);
  void* obj;
} TStringOwnerCApi;

typedef struct TF_TString {
  union {
    struct { uint8_t size; char str[TF_TString_SmallCapacity + 1]; } smll;
    struct { size_t size; size_t cap; char* ptr; } large;
    struct { uint32_t size; uint32_t offset; uint32_t count; } offset;
    struct { size_t size; const char* ptr; TStringOwnerCApi* owner_ref; } view;
  } u;
} TF_TString;

static inline void TF_TString_Init(TF_TString* text) { memset(text, 0, sizeof *text); }

static inline TF_TString_Type TF_TString_GetType(const TF_TString* text) {
  return (TF_TString_Type)(text->u.smll.size & TF_TSTR_TYPE_MASK);
}

static inline size_t TF_TString_GetSize(const TF_TString* text) {
  TF_TString_Type type = TF_TString_GetType(text);
  if (type == TF_TSTR_SMALL) return text->u.smll.size >> 2;
  return (type == TF_TSTR_OFFSET ? text->u.offset.size : text->u.large.size) >> 2;
}

static inline size_t TF_TString_GetCapacity(const TF_TString* text) {
  if (TF_TString_GetType(text) == TF_TSTR_SMALL) return TF_TString_SmallCapacity;
  return TF_TString_GetType(text) == TF_TSTR_LARGE ? text->u.large.cap : 0;
}

static inline const char* TF_TString_GetDataPointer(const TF_TString* text) {
  TF_TString_Type type = TF_TString_GetType(text);
  if (type == TF_TSTR_SMALL) return text->u.smll.str;
  if (type == TF_TSTR_OFFSET) return (const char*)text + text->u.offset.offset;
  return type == TF_TSTR_LARGE ? text->u.large.ptr : text->u.view.ptr;
}

static inline void TF_TString_Dealloc(TF_TString* text) {
  TF_TString_Type type = TF_TString_GetType(text);
  if (type == TF_TSTR_LARGE) free(text->u.large.ptr);
  if (type == TF_TSTR_VIEW && text->u.view.owner_ref) {
    text->u.view.owner_ref->unref(text->u.view.owner_ref);
  }
  TF_TString_Init(text);
}

// The source may lie inside `text`. Without memory, the result is empty.
static inline void TF_TString_Copy(TF_TString* text, const char* source, size_t size) {
  TF_TString made;
  TF_TString_Init(&made);
  if (size <= TF_TString_SmallCapacity) {
    made.u.smll.size = (uint8_t)(size << 2);
    if (size) memcpy(made.u.smll.str, source, size);
  } else if ((made.u.large.ptr = (char*)malloc((size | 15) + 1)) != NULL) {
    made.u.large.size = size << 2 | TF_TSTR_LARGE;
    made.u.large.cap = size | 15;
    memcpy(made.u.large.ptr, source, size);
    made.u.large.ptr[size] = 0;
  }
  TF_TString_Dealloc(text);
  *text = made;
}

static inline void TF_TString_AssignView(TF_TString* text, const char* source, size_t size) {
  TF_TString_Dealloc(text);
  text->u.view.size = size << 2 | TF_TSTR_VIEW;
  text->u.view.ptr = source;
}

#endif
