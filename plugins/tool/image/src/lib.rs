//! `read_image`, and pictures made fit for models.

use base64::prelude::{BASE64_STANDARD, Engine};
use dsh_abi::images::{MAX_FILE_BYTES, Prepare};
use dsh_abi::message::{Block, Image};
use dsh_abi::tools::{Escalation, Output, ToolContext};
use dsh_abi::{Context, Result, ResultExt, bail};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, imageops};
use schemars::JsonSchema;
use serde::Deserialize;
use std::io::Cursor;
use std::path::PathBuf;

/// Anthropic's limit in a request with many images.
const MAX_SIDE: u32 = 2000;
/// Every later request carries the picture again.
const MAX_SENT_BYTES: usize = 1 << 20;
const MAX_DECODED_BYTES: u64 = 512 << 20;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    file_path: PathBuf,
    #[serde(flatten)]
    _escalation: Escalation,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.provide(async |Prepare { file }, call| call.blocking(move || prepare(&file)).await);
    ctx.offer_only_if(&["read_image"], async |asked, ctx| {
        Ok(ctx.model_facts(&asked.model).await.images == Some(true))
    });
    ctx.parallel_tool("read_image", "Look at a PNG, JPEG, GIF or WebP file.", read)
}

dsh_abi::plugin!(apply, shared);

async fn read(Arguments { file_path, .. }: Arguments, call: ToolContext) -> Result<Output> {
    let (bytes, _) = call.read_file(&file_path, MAX_FILE_BYTES).await?;
    let image = call.call(&Prepare { file: bytes.into() }).await.context(|| file_path.display())?;
    let mut output = Output::from(format!("The image {}:", file_path.display()));
    output.content.push(Block::Image(image));
    Ok(output)
}

fn prepare(file: &[u8]) -> Result<Image> {
    let reader = ImageReader::new(Cursor::new(file)).with_guessed_format()?;
    let Some(
        format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::Gif | ImageFormat::WebP),
    ) = reader.format()
    else {
        bail!("it is not a PNG, JPEG, GIF or WebP file; convert it");
    };
    let mut decoder = reader.into_decoder()?;
    if decoder.total_bytes() > MAX_DECODED_BYTES {
        bail!("it takes over {} MiB to decode; scale it down", MAX_DECODED_BYTES >> 20);
    }
    decoder.set_limits(Limits::default())?;
    let orientation = decoder.orientation()?;
    let picture = DynamicImage::from_decoder(decoder).context(|| "it is damaged")?;
    let fits = picture.width().max(picture.height()) <= MAX_SIDE && file.len() <= MAX_SENT_BYTES;
    if fits
        && orientation == Orientation::NoTransforms
        && matches!(format, ImageFormat::Png | ImageFormat::Jpeg)
    {
        return Ok(image(format, file));
    }
    let mut picture = scale_down(picture);
    picture.apply_orientation(orientation);
    encode(picture)
}

fn scale_down(picture: DynamicImage) -> DynamicImage {
    let longest = u64::from(picture.width().max(picture.height()).max(MAX_SIDE));
    let scaled = |side: u32| (u64::from(side) * u64::from(MAX_SIDE) / longest).max(1) as u32;
    let width = scaled(picture.width());
    let height = scaled(picture.height());
    imageops::thumbnail(&picture.into_rgba8(), width, height).into()
}

/// As a PNG if that is small enough, and otherwise as a JPEG.
fn encode(picture: DynamicImage) -> Result<Image> {
    let mut bytes = Vec::new();
    picture.write_with_encoder(PngEncoder::new(&mut bytes))?;
    if bytes.len() <= MAX_SENT_BYTES {
        return Ok(image(ImageFormat::Png, &bytes));
    }
    bytes.clear();
    picture.into_rgb8().write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, 75))?;
    Ok(image(ImageFormat::Jpeg, &bytes))
}

fn image(format: ImageFormat, bytes: &[u8]) -> Image {
    Image { mime_type: format.to_mime_type().into(), data: BASE64_STANDARD.encode(bytes) }
}
