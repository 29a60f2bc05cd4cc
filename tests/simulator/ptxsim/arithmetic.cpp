// Instructions that read and write one lane's registers. The .approx forms are computed exactly.
#include <cfenv>
#include <cmath>

#include "ptx.hpp"

namespace ptxsim {
namespace {

using Signed = std::int64_t;
__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;
using U32 = std::uint32_t;

/// Applies `compute` to the operands after the first, in every active lane.
template <std::size_t... kAt, class Compute>
Step apply(const Instruction& in, std::index_sequence<kAt...>, Compute compute) {
  return [to = in.reg(0), from = std::array{in.reg(kAt + 1)...}, compute](Warp& warp, Mask mask) {
    Word* out = warp[to].data();
    const std::array sources{warp[from[kAt]].data()...};
    for_lanes(mask, [&](int lane) { out[lane] = to_word(compute(sources[kAt][lane]...)); });
  };
}

template <int kCount, class Compute>
Step raw(const Instruction& in, Compute compute) {
  return apply(in, std::make_index_sequence<kCount>(), compute);
}

template <int kCount, class Compute>
Step integers(const Instruction& in, Compute compute) {
  return raw<kCount>(in, [type = in.types.back(), compute](auto... words) {
    return compute(type.extend(words)...);
  });
}

template <class T>
T flush(T value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(T{0}, value) : value;
}

template <class T>
T saturate(T value) {
  return value > 0 ? std::min(value, T{1}) : T{0};
}

template <class T, int kCount, class Compute>
Step reals(const Instruction& in, Compute compute) {
  const bool flushes = in.has("ftz"), saturates = in.has("sat");
  if (!flushes && !saturates)
    return raw<kCount>(in, [compute](auto... words) -> T { return compute(as<T>(words)...); });
  return raw<kCount>(in, [=](auto... words) {
    const T value = compute((flushes ? flush(as<T>(words)) : as<T>(words))...);
    return saturates ? saturate(value) : flush(value);
  });
}

Step with_rounding(const Instruction& in, Step step) {
  const auto asks = [&](const std::string& mode) { return in.has(mode) || in.has(mode + "i"); };
  const int mode = asks("rz")   ? FE_TOWARDZERO
                   : asks("rm") ? FE_DOWNWARD
                   : asks("rp") ? FE_UPWARD
                                : FE_TONEAREST;
  if (mode == FE_TONEAREST || !step) return step;
  return [=](Warp& warp, Mask mask) {
    std::fesetround(mode), step(warp, mask), std::fesetround(FE_TONEAREST);
  };
}

template <class T>
Step decode_real(const Instruction& in) {
  const std::string& name = in.name;
  if (name == "add") return reals<T, 2>(in, std::plus<>());
  if (name == "sub") return reals<T, 2>(in, std::minus<>());
  if (name == "mul") return reals<T, 2>(in, std::multiplies<>());
  if (name == "div") return reals<T, 2>(in, std::divides<>());
  if (name == "fma" || name == "mad")
    return reals<T, 3>(in, [](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "neg") return reals<T, 1>(in, std::negate<>());
  if (name == "abs") return reals<T, 1>(in, [](T a) { return std::abs(a); });
  if (name == "copysign")
    return reals<T, 2>(in, [](T sign, T size) { return std::copysign(size, sign); });
  if (name == "min" || name == "max") {
    return reals<T, 2>(in, [is_max = name == "max", keeps_nan = in.has("NaN")](T a, T b) {
      if (std::isnan(a) || std::isnan(b)) return keeps_nan ? a + b : std::isnan(a) ? b : a;
      return (a == b ? std::signbit(a) : a < b) == is_max ? b : a;
    });
  }
  if (name == "testp") {
    const std::map<std::string, int> classes{{"notanumber", 1 << FP_NAN},
                                             {"number", ~(1 << FP_NAN)},
                                             {"infinite", 1 << FP_INFINITE},
                                             {"finite", ~(1 << FP_NAN | 1 << FP_INFINITE)},
                                             {"normal", 1 << FP_NORMAL | 1 << FP_ZERO},
                                             {"subnormal", 1 << FP_SUBNORMAL}};
    return raw<1>(in, [wanted = classes.at(in.modifiers[0])](Word a) {
      return wanted >> std::fpclassify(as<T>(a)) & 1;
    });
  }
  const std::map<std::string, T (*)(T)> functions{{"rcp", [](T a) { return 1 / a; }},
                                                  {"sqrt", [](T a) { return std::sqrt(a); }},
                                                  {"rsqrt", [](T a) { return 1 / std::sqrt(a); }},
                                                  {"ex2", [](T a) { return std::exp2(a); }},
                                                  {"lg2", [](T a) { return std::log2(a); }},
                                                  {"sin", [](T a) { return std::sin(a); }},
                                                  {"cos", [](T a) { return std::cos(a); }},
                                                  {"tanh", [](T a) { return std::tanh(a); }}};
  return functions.contains(name) ? reals<T, 1>(in, functions.at(name)) : Step{};
}

Step decode_comparison(const Instruction& in) {
  // The outcomes that satisfy it: less 1, equal 2, greater 4, unordered 8.
  static const std::map<std::string, int> outcomes_of{
      {"lt", 1},   {"eq", 2},   {"le", 3},  {"gt", 4},   {"ne", 5},   {"ge", 6},
      {"num", 7},  {"nan", 8},  {"ltu", 9}, {"equ", 10}, {"leu", 11}, {"gtu", 12},
      {"neu", 13}, {"geu", 14}, {"lo", 1},  {"ls", 3},   {"hi", 4},   {"hs", 6}};
  const Type type = in.types.back();
  const auto holds = [wanted = outcomes_of.at(in.modifiers[0])](auto a, auto b) {
    return (wanted & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8)) != 0;
  };
  Step compare;
  if (type.kind == 's')
    compare = integers<2>(in, [=](Signed a, Signed b) { return holds(a, b); });
  else if (type.kind == 'u' || type.kind == 'b')
    compare = integers<2>(in, holds);
  else if (type.bits == 64)
    compare = raw<2>(in, [=](Word a, Word b) { return holds(as<double>(a), as<double>(b)); });
  else if (type.bits == 32 && in.has("ftz"))
    compare =
        raw<2>(in, [=](Word a, Word b) { return holds(flush(as<float>(a)), flush(as<float>(b))); });
  else if (type.bits == 32)
    compare = raw<2>(in, [=](Word a, Word b) { return holds(as<float>(a), as<float>(b)); });
  const int to = in.reg(0), opposite = in.operands[0].predicate;
  const bool joins = in.operands.size() > 3;
  if (!compare || (in.name == "setp" && !joins && opposite < 0)) return compare;
  const Word truth = in.name == "setp" ? 1 : in.types[0].kind == 'f' ? to_word(1.0F) : ~Word{0};
  const Operand third = joins ? in.operands[3] : in.operands[0];
  return [=, how = in.has("and")  ? '&'
                   : in.has("or") ? '|'
                                  : '^'](Warp& warp, Mask mask) {
    const Register other = warp[third.reg()];
    compare(warp, mask);
    for_lanes(mask, [&](int lane) {
      const bool c = joins && (other[lane] & 1) != third.is_negated, found = warp[to][lane];
      const auto join = [&](bool a) {
        return (how == '&' ? a && c : how == '|' ? a || c : a != c) ? truth : 0;
      };
      warp[to][lane] = join(found);
      if (opposite >= 0) warp[opposite][lane] = join(!found);
    });
  };
}

long double read_number(Type type, Word word) {
  if (type.kind == 's') return static_cast<Signed>(type.extend(word));
  if (type.kind == 'u') return type.extend(word);
  if (type.kind == 'h') return as<float>(word << 16);
  return type.bits == 64   ? as<double>(word)
         : type.bits == 32 ? as<float>(word)
                           : static_cast<float>(as<_Float16>(word));
}

Word write_real(Type type, long double value) {
  if (type.kind == 'f' && type.bits == 64) return to_word(static_cast<double>(value));
  if (type.kind == 'f' && type.bits == 16)
    return to_word(static_cast<_Float16>(static_cast<double>(value)));
  const Word bits = to_word(static_cast<float>(value));
  if (type.kind == 'f' || value != value) return type.kind == 'h' ? 0x7FFF : bits;
  return type.kind == 't' ? (bits + 0x1000) & ~Word{0x1FFF}
                          : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

Step decode_conversion(const Instruction& in) {
  const Type to = in.types.at(0), from = in.types.at(1);
  if (in.has("pack") || in.has("relu")) return {};
  if (to.is_pair) {
    return raw<2>(in, [=](Word a, Word b) {
      return write_real(to, read_number(from, a)) << 16 | write_real(to, read_number(from, b));
    });
  }
  const auto is_integer = [](Type type) { return type.kind == 's' || type.kind == 'u'; };
  const bool saturates = in.has("sat"), flushes = in.has("ftz") && from.bits == 32;
  if (is_integer(to) && is_integer(from) && !saturates)
    return raw<1>(in, [=](Word a) { return to.extend(from.extend(a)); });
  if (to.kind == 'f' && from.kind == 'f' && to.bits + from.bits == 96 && !saturates &&
      !in.has("ftz")) {
    if (to.bits == 64) return raw<1>(in, [](Word a) -> double { return as<float>(a); });
    return raw<1>(in, [](Word a) { return static_cast<float>(as<double>(a)); });
  }
  const bool to_whole = in.has("rni") || in.has("rzi") || in.has("rmi") || in.has("rpi");
  const long double end = std::ldexp(1.0L, to.bits - static_cast<int>(to.kind == 's'));
  return raw<1>(in, [=](Word a) -> Word {
    long double value = flushes ? flush(as<float>(a)) : read_number(from, a);
    if (to_whole) value = std::rint(value);
    if (!is_integer(to)) return write_real(to, saturates ? saturate(value) : value);
    if (value != value)
      return to.bits == 64 || from.bits == 64 ? to.extend(Word{1} << (to.bits - 1)) : 0;
    value = std::clamp(value, to.kind == 's' ? -end : 0, end - 1);
    return to.kind == 's' ? static_cast<Signed>(value) : static_cast<Word>(value);
  });
}

Step decode_move(const Instruction& in) {
  const std::vector<int> to = in.operands[0].parts, from = in.operands[1].parts;
  if (to.size() == from.size())
    return raw<1>(in, [offset = in.operands[1].offset](Word a) { return a + offset; });
  const Type part{'u', in.types[0].bits / static_cast<int>(std::max(to.size(), from.size()))};
  if (in.types[0].bits > 64) return {};
  return [=](Warp& warp, Mask mask) {
    for_lanes(mask, [&](int lane) {
      Word whole = from.size() == 1 ? warp[from[0]][lane] : 0;
      if (to.size() == 1) {
        for (std::size_t i = 0; i < from.size(); ++i)
          whole |= part.extend(warp[from[i]][lane]) << i * part.bits;
      }
      for (std::size_t i = 0; i < to.size(); ++i) warp[to[i]][lane] = whole >> i * part.bits;
    });
  };
}

Word product_part(Type type, bool is_high, Word a, Word b) {
  if (!is_high) return a * b;
  return type.kind == 's' ? Wide{static_cast<Signed>(a)} * static_cast<Signed>(b) >> type.bits
                          : static_cast<UnsignedWide>(a) * b >> type.bits;
}

Step decode_carry(const Instruction& in) {
  const Type type = in.types[0], plain{'u', type.bits};
  const bool multiplies = in.name.starts_with("mad"), subtracts = in.name.starts_with("sub");
  return [=, to = in.reg(0), x = in.reg(1), y = in.reg(2), z = in.reg(multiplies ? 3 : 2),
          is_high = in.has("hi"), reads = in.name.size() == 4,
          writes = in.has("cc")](Warp& warp, Mask mask) {
    for_lanes(mask, [&](int lane) {
      const Wide a =
          plain.extend(multiplies ? product_part(type, is_high, type.extend(warp[x][lane]),
                                                 type.extend(warp[y][lane]))
                                  : warp[x][lane]);
      const Wide b = Wide{plain.extend(warp[z][lane])} + (reads ? warp.carry[lane] : 0);
      const Wide sum = subtracts ? a - b : a + b;
      warp[to][lane] = static_cast<Word>(sum);
      if (writes) warp.carry[lane] = sum >> type.bits != 0;
    });
  };
}

Word low_bits(Word count) {
  return count >= 64 ? ~Word{0} : (Word{1} << count) - 1;
}

Step decode_bits(const Instruction& in) {
  const std::string& name = in.name;
  const Type type = in.types.back();
  const Word bits = type.bits;
  const bool is_signed = type.kind == 's', wraps = in.has("wrap");
  const auto amount = [=](U32 count) -> Word { return wraps ? count & 31 : std::min(count, 32U); };
  if (name == "and") return raw<2>(in, std::bit_and<>());
  if (name == "or") return raw<2>(in, std::bit_or<>());
  if (name == "xor") return raw<2>(in, std::bit_xor<>());
  if (name == "not") return raw<1>(in, std::bit_not<>());
  if (name == "shl")
    return raw<2>(in, [=](Word a, U32 count) { return count >= bits ? 0 : a << count; });
  if (name == "shr") {
    return raw<2>(in, [=](Word a, U32 count) -> Word {
      if (is_signed) return static_cast<Signed>(type.extend(a)) >> std::min(count, 63U);
      return count >= bits ? 0 : type.extend(a) >> count;
    });
  }
  if (name == "shf") {
    return raw<3>(in, [=, is_left = in.has("l")](U32 low, Word high, U32 count) {
      return (high << 32 | low) >> (is_left ? 32 - amount(count) : amount(count));
    });
  }
  if (name == "popc") return integers<1>(in, [](Word a) { return std::popcount(a); });
  if (name == "clz") return integers<1>(in, [=](Word a) { return bits - std::bit_width(a); });
  if (name == "bmsk")
    return raw<2>(in,
                  [=](U32 first, U32 count) { return low_bits(amount(count)) << amount(first); });
  if (name == "szext")
    return raw<2>(in, [=](Word a, U32 count) {
      return amount(count) == 0 ? 0 : Type{type.kind, static_cast<int>(amount(count))}.extend(a);
    });
  if (name == "brev") {
    return raw<1>(in, [=](Word a) {
      Word turned = 0;
      for (Word i = 0; i < bits; ++i) turned = turned << 1 | (a >> i & 1);
      return turned;
    });
  }
  if (name == "bfind") {
    return integers<1>(in, [=, as_shift = in.has("shiftamt")](Word a) -> Word {
      const Word width = std::bit_width(is_signed && a >> 63 ? ~a : a);
      return width > 0 && as_shift ? bits - width : width - 1;
    });
  }
  if (name == "bfe") {
    return integers<3>(in, [=](Word a, std::uint8_t first, std::uint8_t count) -> Word {
      const Word moved = is_signed     ? static_cast<Signed>(a) >> std::min<int>(first, 63)
                         : first >= 64 ? 0
                                       : a >> first;
      return count == 0 ? 0 : Type{type.kind, std::min<int>(count, 64)}.extend(moved);
    });
  }
  if (name == "bfi") {
    return raw<4>(in, [](Word field, Word base, std::uint8_t first, std::uint8_t count) {
      return first >= 64
                 ? base
                 : (base & ~(low_bits(count) << first)) | (field & low_bits(count)) << first;
    });
  }
  if (name == "lop3") {
    return raw<4>(in, [](Word a, Word b, Word c, Word table) {
      Word out = 0;
      for (int i = 0; i < 8; ++i)
        out |= table >> i & 1 ? (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) : 0;
      return out;
    });
  }
  if (name == "prmt" && in.modifiers.size() == 1) {
    return raw<3>(in, [](U32 low, Word high, Word picks) {
      Word out = 0;
      for (int i = 0; i < 4; ++i, picks >>= 4) {
        const Word byte = (high << 32 | low) >> 8 * (picks & 7) & 0xFF;
        out |= (picks & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
      }
      return out;
    });
  }
  return {};
}

Step decode_integer(const Instruction& in) {
  const std::string& name = in.name;
  const Type type = in.types.back();
  const bool is_signed = type.kind == 's', is_high = in.has("hi");
  const auto less = [=](Word a, Word b) {
    return is_signed ? static_cast<Signed>(a) < static_cast<Signed>(b) : a < b;
  };
  if (in.has("sat") || in.has("relu") || type.is_pair) return {};
  if (in.has("cc") || name == "addc" || name == "subc" || name == "madc") return decode_carry(in);
  if (name == "add") return raw<2>(in, std::plus<>());
  if (name == "sub") return raw<2>(in, std::minus<>());
  if (name == "neg") return raw<1>(in, std::negate<>());
  if (name == "abs") return integers<1>(in, [=](Word a) { return less(a, 0) ? -a : a; });
  if (name == "min") return integers<2>(in, [=](Word a, Word b) { return less(a, b) ? a : b; });
  if (name == "max") return integers<2>(in, [=](Word a, Word b) { return less(a, b) ? b : a; });
  if (name == "mul")
    return integers<2>(in, [=](Word a, Word b) { return product_part(type, is_high, a, b); });
  if (name == "mad")
    return raw<3>(in, [=](Word a, Word b, Word c) {
      return product_part(type, is_high, type.extend(a), type.extend(b)) + c;
    });
  if (name == "div" || name == "rem") {
    return integers<2>(in, [=, is_rem = name == "rem"](Word a, Word b) -> Word {
      if (b == 0) return ~Word{0};
      const Word quotient = !is_signed      ? a / b
                            : b == ~Word{0} ? -a
                                            : static_cast<Signed>(a) / static_cast<Signed>(b);
      return is_rem ? a - quotient * b : quotient;
    });
  }
  if (name == "dp4a") {
    return raw<3>(in, [left = Type{in.types[0].kind, 8}, right = Type{type.kind, 8}](Word a, Word b,
                                                                                     Word sum) {
      for (int i = 0; i < 32; i += 8) sum += left.extend(a >> i) * right.extend(b >> i);
      return sum;
    });
  }
  return decode_bits(in);
}

}  // namespace

Step decode_arithmetic(Instruction& in) {
  if (in.types.empty()) return {};
  const Type type = in.types.back();
  if (in.name == "mov") return in.is_counted = false, decode_move(in);
  if (in.name == "selp")
    return raw<3>(in, [](Word a, Word b, Word first) { return first & 1 ? a : b; });
  in.is_fp64 =
      std::ranges::any_of(in.types, [](Type one) { return one.kind == 'f' && one.bits == 64; });
  if (in.name == "setp" || in.name == "set") return decode_comparison(in);
  if (in.name == "cvt") return with_rounding(in, decode_conversion(in));
  if (type.kind != 'f' && type.kind != 'h') return decode_integer(in);
  return type.bits == 16 ? Step{}
                         : with_rounding(in, type.bits == 64 ? decode_real<double>(in)
                                                             : decode_real<float>(in));
}

}  // namespace ptxsim
