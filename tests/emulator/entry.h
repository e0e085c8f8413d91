// Included after the CUDA source, with EMU_KERNEL naming one kernel. Exports that kernel and its signature.
#pragma once

namespace emu {

// Mirrored by `Parameter` in signature.py. `kind` is NumPy's letter, or 'P' for a pointer.
struct Parameter {
    unsigned offset, size;
    char kind;
};

template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T*> = true;

template <class T> constexpr char kind_of() {
    if constexpr (is_pointer<T>) return 'P';
    else if constexpr (__is_class(T) || __is_union(T)) return 'V';
    else if constexpr (__is_enum(T)) return kind_of<__underlying_type(T)>();
    else if constexpr (__is_same(T, bool)) return 'b';
    else if constexpr (__is_same(T, float) || __is_same(T, double)) return 'f';
    else return T(-1) < T(0) ? 'i' : 'u';
}

template <auto kernel> struct Entry;

template <class... Types, void (*kernel)(Types...)> struct Entry<kernel> {
    struct Signature {
        Parameter parameters[sizeof...(Types) + 1];  // ends with a size of 0
    };

    static constexpr Signature lay_out() {
        Signature signature{{{0, sizeof(Types), kind_of<Types>()}..., {}}};
        const unsigned alignments[] = {alignof(Types)..., 1};
        unsigned end = 0;
        for (unsigned i = 0; i <= sizeof...(Types); ++i) {
            signature.parameters[i].offset = (end + alignments[i] - 1) / alignments[i] * alignments[i];
            end = signature.parameters[i].offset + signature.parameters[i].size;
        }
        return signature;
    }

    static constexpr Signature signature = lay_out();
    static_assert(signature.parameters[sizeof...(Types)].offset <= 4096, "CUDA allows 4 KB of arguments");

    template <unsigned index> static constexpr unsigned offset = signature.parameters[index].offset;

    template <unsigned... indices> static void unpack(const char* arguments) {
        kernel(*reinterpret_cast<const Types*>(arguments + offset<indices>)...);
    }

    static void run(const char* arguments) { unpack<__integer_pack(unsigned(sizeof...(Types)))...>(arguments); }
};

}  // namespace emu

extern "C" {

// Flattening also matters to the checker: g++ does not instrument a struct passed to or from a call.
__attribute__((externally_visible, visibility("default"), flatten))
void emu_entry(const char* arguments) {
    emu::Entry<&EMU_KERNEL>::run(arguments);
}

__attribute__((externally_visible, visibility("default"))) const emu::Parameter* emu_parameters() {
    return emu::Entry<&EMU_KERNEL>::signature.parameters;
}
}
