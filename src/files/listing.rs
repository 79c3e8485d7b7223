//! A page of a bucket's listing. Each service puts its elements in a namespace of its own, or in none.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use roxmltree::{Document, Node};

#[derive(Debug, PartialEq)]
pub struct Page {
    pub keys: Vec<String>,
    /// What asks for the next page.
    pub token: Option<String>,
}

fn text<'a>(parent: Node<'a, '_>, name: &str) -> Option<&'a str> {
    parent.children().find(|child| child.tag_name().name() == name)?.text()
}

pub fn parse(xml: &str) -> Result<Page> {
    const NO_LISTING: &str = "the endpoint's answer is not an S3 listing";
    let document = Document::parse(xml).ok().context(NO_LISTING)?;
    let root = document.root_element();
    ensure!(root.tag_name().name() == "ListBucketResult", NO_LISTING);
    let is_encoded = text(root, "EncodingType") == Some("url");
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let key = |object: Node<'_, '_>| {
        let key = text(object, "Key").context(NO_LISTING)?;
        Ok(if is_encoded { decoded(&key.replace('+', " ")) } else { key.to_owned() })
    };
    let objects = root.children().filter(|child| child.tag_name().name() == "Contents");
    let is_truncated = text(root, "IsTruncated").map(|flag| flag.trim().eq_ignore_ascii_case("true"));
    // OSS encodes its token too. Amazon's is left as it is, and can have a plus sign.
    let token = text(root, "NextContinuationToken").filter(|_| is_truncated != Some(false));
    ensure!(
        is_truncated != Some(true) || token.is_some(),
        "the endpoint cut its listing short, and did not say how to go on"
    );
    let token = token.map(|token| if is_encoded { decoded(token) } else { token.to_owned() });
    Ok(Page { keys: objects.map(key).collect::<Result<_>>()?, token })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_services_dialect_gives_the_same_page() {
        for (namespace, key, token) in [
            (r#" xmlns="http://s3.amazonaws.com/doc/2006-03-01/""#, "a+b/c%2Bd", "x+y="),
            (r#" xmlns='http://doc.s3.amazonaws.com/2006-03-01'"#, "a%20b/c%2Bd", "x+y="),
            (r#" xmlns="http://doc.oss-cn-hangzhou.aliyuncs.com""#, "a%20b%2Fc%2Bd", "x%2By%3D"),
            ("", "a%20b/c%2Bd", "x+y="),
        ] {
            let xml = format!(
                "<?xml version='1.0' encoding='UTF-8'?>\n<ListBucketResult{namespace}>\n <Prefix/><EncodingType>url</EncodingType>
                 <IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>
                 <Contents><Key>{key}</Key><Generation>1</Generation><Owner><ID>1</ID></Owner></Contents></ListBucketResult>"
            );
            assert_eq!(parse(&xml).unwrap(), Page { keys: vec!["a b/c+d".into()], token: Some("x+y=".into()) });
        }
    }

    #[test]
    fn a_page_that_may_hide_files_is_refused() {
        for xml in [
            "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken/></ListBucketResult>",
            "<ListAllMyBucketsResult/>",
            "<ListBucketResult><Contents><Key>a</Key></Contents>",
        ] {
            assert!(parse(xml).is_err(), "{xml}");
        }
    }
}
