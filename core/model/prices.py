"""What a request cost, from the prices that genai-prices ships."""

from core.events import Usage


def price(usage: Usage) -> float | None:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.total_input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        web_searches=usage.web_searches,
    )
    try:
        return float(
            genai_prices.calc_price(counts, usage.model, provider_id="anthropic").total_price
        )
    except LookupError:
        return None
