# A control: the policy writes its own prefixes, at the external model's temperature.
name: ${model.name}
revision: ${model.revision}
remote_code: ${model.remote_code}
stop_tokens: ${model.stop_tokens}
bos: ${model.bos}
empty_system: ${model.empty_system}
