//! Text between a column's character set and UTF-8, which is all that Parquet's strings may hold.

use std::borrow::Cow;

use encoding_rs::Encoding;

#[derive(Debug, Clone, Copy)]
pub enum Charset {
    Utf8,
    Utf16 { big_endian: bool },
    Utf32,
    Legacy(&'static Encoding),
}

impl Charset {
    /// By MySQL's name. `None` when there is no table for it, so that its text is kept as bytes.
    pub fn named(name: Option<&str>) -> Option<Self> {
        let label = match name.unwrap_or("utf8") {
            "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => return Some(Self::Utf8),
            "utf16" | "ucs2" => return Some(Self::Utf16 { big_endian: true }),
            "utf16le" => return Some(Self::Utf16 { big_endian: false }),
            "utf32" => return Some(Self::Utf32),
            "cp932" => "sjis",
            "ujis" | "eucjpms" => "euc-jp",
            "euckr" => "euc-kr",
            "koi8r" => "koi8-r",
            "koi8u" => "koi8-u",
            "latin7" => "iso-8859-13",
            "tis620" => "tis-620",
            "macroman" => "macintosh",
            other => other,
        };
        Encoding::for_label(label.as_bytes()).map(Self::Legacy)
    }

    pub fn to_utf8(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Utf8 => String::from_utf8_lossy(bytes),
            Self::Utf16 { big_endian: true } => encoding_rs::UTF_16BE.decode_without_bom_handling(bytes).0,
            Self::Utf16 { big_endian: false } => encoding_rs::UTF_16LE.decode_without_bom_handling(bytes).0,
            Self::Utf32 => {
                let codes = bytes.as_chunks().0.iter().map(|code| char::from_u32(u32::from_be_bytes(*code)));
                codes.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
            }
            Self::Legacy(encoding) => encoding.decode_without_bom_handling(bytes).0,
        }
    }

    pub fn append(self, utf8: &[u8], out: &mut Vec<u8>) {
        let text = || String::from_utf8_lossy(utf8);
        match self {
            Self::Utf8 => out.extend_from_slice(utf8),
            Self::Utf16 { big_endian: true } => out.extend(text().encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Utf16 { big_endian: false } => out.extend(text().encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Utf32 => out.extend(text().chars().flat_map(|character| u32::from(character).to_be_bytes())),
            Self::Legacy(encoding) => out.extend_from_slice(&encoding.encode(&text()).0),
        }
    }
}
