//! A list of rows of numbers that takes two or three bytes for a row that is much like the one before it.
//!
//! A row is a byte with a bit for each column that has changed, and then each of those changes as a zigzag LEB128.

/// At most eight columns.
#[derive(Clone, Debug)]
pub struct Rows<const N: usize> {
    bytes: Vec<u8>,
    last: [u64; N],
}

impl<const N: usize> Default for Rows<N> {
    fn default() -> Self {
        const { assert!(N <= 8) };
        Self { bytes: Vec::new(), last: [0; N] }
    }
}

impl<const N: usize> Rows<N> {
    pub fn push(&mut self, row: [u64; N]) {
        let head = self.bytes.len();
        self.bytes.push(0);
        for (column, &last) in self.last.iter().enumerate() {
            let change = row[column].wrapping_sub(last) as i64;
            if change != 0 {
                self.bytes[head] |= 1 << column;
                let mut rest = (change << 1 ^ change >> 63) as u64;
                while rest >= 0x80 {
                    self.bytes.push(rest as u8 | 0x80);
                    rest >>= 7;
                }
                self.bytes.push(rest as u8);
            }
        }
        self.last = row;
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
    }

    pub fn iter(&self) -> impl Iterator<Item = [u64; N]> {
        Self::read(&self.bytes)
    }

    pub fn into_bytes(self) -> Box<[u8]> {
        self.bytes.into()
    }

    /// The rows in what [`Rows::into_bytes`] returned. They end where the bytes are malformed.
    pub fn read(bytes: impl AsRef<[u8]>) -> impl Iterator<Item = [u64; N]> {
        let (mut row, mut offset) = ([0_u64; N], 0);
        std::iter::from_fn(move || {
            let bytes = bytes.as_ref();
            let mut columns = *bytes.get(offset)?;
            offset += 1;
            while columns != 0 {
                let (value, change) = (row.get_mut(columns.trailing_zeros() as usize)?, leb128(bytes, &mut offset)?);
                *value = value.wrapping_add(change >> 1 ^ (change & 1).wrapping_neg());
                columns &= columns - 1;
            }
            Some(row)
        })
    }
}

fn leb128(bytes: &[u8], offset: &mut usize) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *bytes.get(*offset)?;
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
        (*offset, shift) = (*offset + 1, shift + 7);
        if byte < 0x80 {
            return Some(number);
        }
    }
}

impl<const N: usize> FromIterator<[u64; N]> for Rows<N> {
    fn from_iter<I: IntoIterator<Item = [u64; N]>>(all: I) -> Self {
        let mut rows = Self::default();
        all.into_iter().for_each(|row| rows.push(row));
        rows
    }
}
