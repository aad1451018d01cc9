/* The macros that build arguments, defined again for C++17, which has no compound literals,
 * designated initializers or _Generic. tenon.h includes this last. Two things differ from C:
 *
 * - A list or a set of options lives until the end of the statement, and not of the block. To keep
 *   one longer, hold it as `auto`: `auto shape = TN_SHAPE(2, 3);`.
 * - An option's value has no braces: `.padding[0] = 1, .padding[1] = 1`, or `.axes = TN_AXES(0)`.
 */
#ifndef TENON_CPLUSPLUS_H
#define TENON_CPLUSPLUS_H

#include <tenon/index.h>
#include <tenon/module.h>

#include <cstring>
#include <type_traits>

/* With this, Clang warns of a pointer that outlives its list or its options. */
#ifdef __clang__
#define TN_LENDS [[clang::lifetimebound]]
#else
#define TN_LENDS
#endif

namespace tn_detail {

/* Holds the values that a `List`, such as tn_ints, borrows. */
template <class List, class Value, int count> struct list {
    Value values[count];
    operator List() const TN_LENDS {
        return {values, count};
    }
};

template <class List, class Value, class... Given> auto list_of(Given... given) {
    return list<List, Value, sizeof...(given)>{{[](Value value) { return value; }(given)...}};
}

/* `.lr = 0.1` is made a C++ expression by writing this before it. */
template <class Options> Options &scratch() {
    static thread_local Options fields;
    return fields;
}

template <class Options> struct options {
    Options value{};

    /* Takes over the field of the scratch that has just been assigned. */
    template <class Field> options &take(const Field &field) {
        auto offset = reinterpret_cast<const char *>(&field) -
                      reinterpret_cast<const char *>(&scratch<Options>());
        std::memcpy(reinterpret_cast<char *>(&value) + offset, &field, sizeof field);
        return *this;
    }
    options &take(const Options &) { /* no field was named */
        return *this;
    }
    options at_most_32_fields() const {
        return *this;
    }

    operator const Options *() const TN_LENDS {
        return &value;
    }
    Options *operator->() {
        return &value;
    }
};

inline tn_number number(tn_number value) {
    return value;
}

template <class Value> tn_number number(Value value) {
    if constexpr (std::is_floating_point_v<Value>)
        return tn_float(static_cast<double>(value));
    else if constexpr (std::is_unsigned_v<Value> && sizeof value == sizeof(uint64_t))
        return tn_uint(value);
    else
        return tn_int(static_cast<int64_t>(value));
}

inline tn_index_item item(tn_index_item given) {
    return given;
}

inline tn_index_item item(tn_tensor *tensor) {
    return tn_tensor_item(tensor);
}

inline tn_index_item item(bool truth) {
    return tn_bool_item(truth);
}

template <class Integer> tn_index_item item(Integer index) {
    return tn_integer_item(index);
}

inline tn_index_item slice(int64_t start, int64_t stop, int64_t step = 1) {
    return {TN_ITEM_SLICE, start, stop, step, nullptr};
}

template <class... Given> auto items(Given... given) {
    return list_of<tn_index_items, tn_index_item>(item(given)...);
}

} // namespace tn_detail

#undef TN_INTS
#undef TN_NO_AXES
#undef TN_ALL_AXES
#undef TN_TENSORS
#undef TN_MODULES
#undef TN_NUMBER
#undef TN_AT
#undef TN_SLICE
#undef TN_NEW_AXIS
#undef TN_ELLIPSIS
#undef TN_OPTIONS

/* clang-format off */
#define TN_INTS(...) (tn_detail::list_of<tn_ints, int64_t>(__VA_ARGS__))
#define TN_NO_AXES (tn_ints{nullptr, 0})
#define TN_ALL_AXES (tn_ints{nullptr, -1})
#define TN_TENSORS(...) (tn_detail::list_of<tn_tensors, tn_tensor *>(__VA_ARGS__))
#define TN_MODULES(...) (tn_detail::list_of<tn_modules, tn_module *>(__VA_ARGS__))
#define TN_NUMBER(value) tn_detail::number(value)
#define TN_AT(...) tn_detail::items(__VA_ARGS__)
#define TN_SLICE(...) tn_detail::slice(__VA_ARGS__)
#define TN_NEW_AXIS (tn_index_item{TN_ITEM_NEW_AXIS, 0, 0, 0, nullptr})
#define TN_ELLIPSIS (tn_index_item{TN_ITEM_ELLIPSIS, 0, 0, 0, nullptr})

/* The fields are padded with empty ones to 32, and taken in their order, which C++17 guarantees
 * for a chain of calls. */
#define TN_OPTIONS(type, ...) \
    (tn_detail::options<type>() TN_TAKE_32(type, __VA_ARGS__,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,))
#define TN_TAKE(type, field) .take(tn_detail::scratch<type>() field)
#define TN_TAKE_EIGHT(type, a, b, c, d, e, f, g, h)                     \
    TN_TAKE(type, a) TN_TAKE(type, b) TN_TAKE(type, c) TN_TAKE(type, d) \
    TN_TAKE(type, e) TN_TAKE(type, f) TN_TAKE(type, g) TN_TAKE(type, h)
#define TN_TAKE_32(type, a, b, c, d, e, f, g, h, ...) \
    TN_TAKE_EIGHT(type, a, b, c, d, e, f, g, h) TN_TAKE_24(type, __VA_ARGS__)
#define TN_TAKE_24(type, a, b, c, d, e, f, g, h, ...) \
    TN_TAKE_EIGHT(type, a, b, c, d, e, f, g, h) TN_TAKE_16(type, __VA_ARGS__)
#define TN_TAKE_16(type, a, b, c, d, e, f, g, h, ...) \
    TN_TAKE_EIGHT(type, a, b, c, d, e, f, g, h) TN_TAKE_8(type, __VA_ARGS__)
#define TN_TAKE_8(type, a, b, c, d, e, f, g, h, excess, ...) \
    TN_TAKE_EIGHT(type, a, b, c, d, e, f, g, h) .at_most_32_fields(excess)
/* clang-format on */

#endif
