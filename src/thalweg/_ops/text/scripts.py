"""The writing system that each code point belongs to."""

from __future__ import annotations

import functools

from thalweg._core.dtypes import int32
from thalweg._core.tensor import Tensor
from thalweg._ops.text.editing import compiled_pattern
from thalweg._ops.text.elements import each_element, mapped

# A script's place here is its number in ICU. A dash is a number that no code point has.
_SCRIPTS = """
    Common Inherited Arabic Armenian Bengali Bopomofo Cherokee Coptic Cyrillic Deseret Devanagari
    Ethiopic Georgian Gothic Greek Gujarati Gurmukhi Han Hangul Hebrew Hiragana Kannada Katakana
    Khmer Lao Latin Malayalam Mongolian Myanmar Ogham Old_Italic Oriya Runic Sinhala Syriac Tamil
    Telugu Thaana Thai Tibetan Canadian_Aboriginal Yi Tagalog Hanunoo Buhid Tagbanwa Braille
    Cypriot Limbu Linear_B Osmanya Shavian Tai_Le Ugaritic - Buginese Glagolitic Kharoshthi
    Syloti_Nagri New_Tai_Lue Tifinagh Old_Persian Balinese Batak - Brahmi Cham - - - -
    Egyptian_Hieroglyphs - - - Pahawh_Hmong Old_Hungarian - Javanese Kayah_Li - - Lepcha Linear_A
    Mandaic - Meroitic_Hieroglyphs Nko Old_Turkic Old_Permic Phags_Pa Phoenician Miao - - - - - -
    Vai - Cuneiform - - Carian - Tai_Tham Lycian Lydian Ol_Chiki Rejang Saurashtra SignWriting
    Sundanese - Meetei_Mayek Imperial_Aramaic Avestan Chakma - Kaithi Manichaean
    Inscriptional_Pahlavi Psalter_Pahlavi - Inscriptional_Parthian Samaritan Tai_Viet - - Bamum
    Lisu - Old_South_Arabian Bassa_Vah Duployan Elbasan Grantha - - Mende_Kikakui Meroitic_Cursive
    Old_North_Arabian Nabataean Palmyrene Khudawadi Warang_Citi - - Mro Nushu Sharada Sora_Sompeng
    Takri Tangut - Anatolian_Hieroglyphs Khojki Tirhuta Caucasian_Albanian Mahajani Ahom Hatran
    Modi Multani Pau_Cin_Hau Siddham Adlam Bhaiksuki Marchen Newa Osage - - - Masaram_Gondi
    Soyombo Zanabazar_Square Dogra Gunjala_Gondi Makasar Medefaidrin Hanifi_Rohingya Sogdian
    Old_Sogdian Elymaic Nyiakeng_Puachue_Hmong Nandinagari Wancho Chorasmian Dives_Akuru
    Khitan_Small_Script Yezidi
""".split()
_UNKNOWN_SCRIPT = 103


@functools.lru_cache(maxsize=1 << 16)
def _script(code: int) -> int:
    if not 0 <= code <= 0x10FFFF:
        return -1
    character = chr(code).encode(errors="ignore")
    for number, name in enumerate(_SCRIPTS):
        if name != "-" and compiled_pattern(rb"\p{%b}" % name.encode()).fullmatch(character):
            return number
    return _UNKNOWN_SCRIPT


@each_element("UnicodeScript", types={int32})
def unicode_script(input: Tensor) -> Tensor:
    return mapped(_script, input, int32)
