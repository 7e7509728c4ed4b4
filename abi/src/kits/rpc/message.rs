//! Messages, to and from their bytes.

use crate::{Error, Result, code, session};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The code of an error that the client gets as -32601.
pub const NO_METHOD: &str = "NO_METHOD";

pub(super) const PARSE_ERROR: i64 = -32700;
pub(super) const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const INTERNAL_ERROR: i64 = -32603;
const RESOURCE_NOT_FOUND: i64 = -32002;

/// A message from the other side.
pub enum Message {
    /// A request or a notification.
    Call(Call),
    /// The id of a request of ours, and how it went.
    Response(Value, Result<Value, ErrorObject>),
}

/// A request or a notification.
pub struct Call {
    /// What a response must repeat. A notification has none.
    pub id: Option<Value>,
    /// The method's name.
    pub method: String,
    /// The parameters. Missing ones are an empty object.
    pub params: Value,
}

/// Why a request failed.
#[derive(Serialize, Deserialize)]
pub struct ErrorObject {
    /// For programs.
    pub code: i64,
    /// For people.
    pub message: String,
    /// Further facts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<Value>>,
}

/// Bytes that are no message.
pub struct Invalid {
    /// The id that they had, or null.
    pub id: Value,
    /// What a server answers.
    pub error: ErrorObject,
}

impl Message {
    /// Reads one message.
    pub fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        let no_method =
            |id| Invalid::new(id, INVALID_REQUEST, "a message is an object with a `method`");
        let mut fields = match serde_json::from_slice(bytes) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => return Err(no_method(Value::Null)),
            Err(error) => return Err(Invalid::new(Value::Null, PARSE_ERROR, &error.to_string())),
        };
        let is_response = fields.contains_key("result") || fields.contains_key("error");
        match (fields.remove("id"), fields.remove("method")) {
            (id, Some(Value::String(method))) => {
                let params = match fields.remove("params") {
                    None | Some(Value::Null) => json!({}),
                    Some(params) => params,
                };
                Ok(Self::Call(Call { id, method, params }))
            }
            (Some(id), None | Some(Value::Null)) if is_response => {
                let result = match fields.remove("error") {
                    None | Some(Value::Null) => Ok(fields.remove("result").unwrap_or_default()),
                    Some(error) => Err(ErrorObject::read(&error)),
                };
                Ok(Self::Response(id, result))
            }
            (id, _) => Err(no_method(id.unwrap_or_default())),
        }
    }
}

/// Encodes a request, or with no id a notification.
pub fn encode_call(id: Option<&Value>, method: &str, params: &impl Serialize) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Outgoing<'a, P> {
        jsonrpc: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a Value>,
        method: &'a str,
        params: P,
    }
    Ok(serde_json::to_vec(&Outgoing { jsonrpc: "2.0", id, method, params })?)
}

/// Encodes the response to the request `id`.
pub fn encode_response(id: &Value, result: Result<Value, ErrorObject>) -> Vec<u8> {
    let response = match result {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        Err(error) => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
    };
    response.to_string().into()
}

/// Reads a request's parameters.
pub fn params<T: DeserializeOwned>(params: Value) -> Result<T> {
    serde_path_to_error::deserialize(params)
        .map_err(|error| Error::new(code::USAGE, format_args!("invalid params: {error}")))
}

impl ErrorObject {
    /// The answer to a request for a method that this side does not have.
    pub fn not_supported() -> Self {
        Self { code: METHOD_NOT_FOUND, message: "not supported".into(), data: None }
    }

    /// An error of another shape is still a failure, and is quoted whole.
    fn read(error: &Value) -> Self {
        match Self::deserialize(error) {
            Ok(error) => error,
            Err(_) => Self { code: INTERNAL_ERROR, message: error.to_string(), data: None },
        }
    }
}

impl From<Error> for ErrorObject {
    fn from(error: Error) -> Self {
        let code = match error.code.as_str() {
            NO_METHOD => METHOD_NOT_FOUND,
            code::USAGE => INVALID_PARAMS,
            session::NOT_FOUND => RESOURCE_NOT_FOUND,
            _ => INTERNAL_ERROR,
        };
        let data = json!({ "code": error.code });
        Self { code, message: error.message, data: Some(Box::new(data)) }
    }
}

impl Invalid {
    pub(super) fn new(id: Value, code: i64, message: &str) -> Self {
        let error = ErrorObject::from(Error::new(code::BAD_MESSAGE, message));
        Self { id, error: ErrorObject { code, ..error } }
    }
}
