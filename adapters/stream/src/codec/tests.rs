use std::io::Write;

use super::entry::{Content, Entry, SubBatch};
use super::frame::{self, Correlation, Frame, MAX_REQUEST, PUBLISH, Reader, SUBSCRIBE, Writer};
use super::request::{Request, Start};
use crate::fault::Code;

#[test]
fn frame_cut_at_any_byte_is_decoded_once_the_rest_arrives() {
    let mut wire = Vec::new();
    frame::write(&mut wire, SUBSCRIBE, |it| {
        _ = it.u32(9).u8(3).string("events").u16(4).u64(77).u16(10).pairs(&[("name", "a")])
    });
    for cut in 0..wire.len() {
        assert_eq!(Frame::split(&wire[..cut], MAX_REQUEST), Ok(None), "cut at byte {cut}");
    }
    let frame = Frame::split(&wire, MAX_REQUEST).unwrap().unwrap();
    let properties = vec![("name".into(), "a".into())];
    let expected =
        Request::Subscribe { id: 3, stream: "events".into(), start: Start::Offset(77), credit: 10, properties };
    assert_eq!(Request::read(frame.key, frame.fields), Some((Correlation { key: SUBSCRIBE, id: 9 }, expected)));
}

#[test]
fn frame_is_refused_by_its_header() {
    let code = |size: usize, key: u16, version: u16| {
        let mut header = Vec::new();
        Writer(&mut header).u32(size as u32).u16(key).u16(version);
        Frame::split(&header, 4 * MAX_REQUEST).err().map(|fault| fault.code)
    };
    assert_eq!(code(4 * MAX_REQUEST, PUBLISH, 2), None);
    assert_eq!(
        [code(4 * MAX_REQUEST + 1, PUBLISH, 1), code(MAX_REQUEST + 1, SUBSCRIBE, 1)],
        [Some(Code::FrameTooLarge); 2]
    );
    assert_eq!([code(3, SUBSCRIBE, 1), code(9, 99, 1), code(9, SUBSCRIBE, 2)], [Some(Code::UnknownFrame); 3]);
}

#[test]
fn random_fields_are_read_or_refused_without_a_panic() {
    let mut read = 0;
    for seed in 0..20_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let fields: Vec<_> = (0..rng.usize(..40)).map(|_| rng.choice([0, 0, 0, 1, 2, 0x90, 0xff]).unwrap()).collect();
        read += usize::from(Request::read(rng.u16(1..=30), Reader(&fields)).is_some());
        if let Some(Entry { content: Content::SubBatch(batch), .. }) = Entry::read(&mut Reader(&fields), rng.u16(1..=2))
        {
            let _ = batch.unpack(1000);
        }
    }
    assert!((1000..19_000).contains(&read), "{read} were read");
}

#[test]
fn sub_batch_is_unpacked_by_its_method_and_only_up_to_the_limit() {
    let plain = b"\0\0\0\x05hello".repeat(300);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let mut snappy = snap::write::FrameEncoder::new(Vec::new());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    for encoder in [&mut gzip as &mut dyn Write, &mut snappy, &mut lz4] {
        encoder.write_all(&plain).unwrap();
    }
    let zstd = ruzstd::encoding::compress_to_vec(&plain[..], ruzstd::encoding::CompressionLevel::Fastest);
    let all = [plain.clone(), gzip.finish().unwrap(), snappy.into_inner().unwrap(), lz4.finish().unwrap(), zstd];
    for (method, packed) in (0..).zip(all) {
        let unpack = |count, packed: &[u8], limit| {
            let mut batch = Vec::new();
            Writer(&mut batch).u8(0x80 + 16 * method).u16(count).u32(0).u32(packed.len() as u32).raw(packed);
            SubBatch::of(&batch).unwrap().unpack(limit).ok().map(Vec::from)
        };
        assert_eq!(unpack(300, &packed, plain.len()).as_ref(), Some(&plain), "method {method}");
        assert_eq!(unpack(300, &packed, plain.len() - 1), None, "method {method}");
        assert_eq!([unpack(299, &packed, 9999), unpack(301, &packed, 9999)], [None, None], "method {method}");
        assert_eq!(unpack(300, &packed[..packed.len() / 2], 9999), None, "method {method}");
    }
}
